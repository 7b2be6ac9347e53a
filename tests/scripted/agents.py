"""Real coding agents, each pointed at one server with all that reaches elsewhere switched off.

scripts/install-agents.sh installs them. They run only in a network namespace of their own.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

ERRAND = "Run the command `echo lane-$((6*7))` and tell me what it prints."
PRINTED = "lane-42"
CONTEXT, REPLY = 32768, 4096


def package(name):
    return str(next((Path(os.environ["AGENTS_RIG"]) / "node_modules").glob(name)))


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def codex(home, url, model, key, api):
    provider = f'{{name="lane", base_url="{url}/v1", env_key="LANE_KEY", wire_api="responses"}}'
    settings = [f"model_providers.lane={provider}", 'model_provider="lane"', f'model="{model}"']
    settings += ["check_for_update_on_startup=false", "analytics.enabled=false"]
    settings += ["feedback.enabled=false", 'web_search="disabled"', "features.plugins=false"]
    settings += ["features.remote_plugin=false", "features.apps=false"]
    command = [package("@openai/codex-linux-*/vendor/*/bin/codex"), "exec", "--skip-git-repo-check"]
    command += ["--sandbox", "danger-full-access"]  # its own sandbox needs a namespace of its own
    return [*command, *(f"--config={each}" for each in settings), ERRAND], {"LANE_KEY": key}


def opencode(home, url, model, key, api):
    sdk = {"chat": "openai-compatible", "messages": "anthropic", "responses": "openai"}[api]
    options = {"baseURL": f"{url}/v1", "apiKey": key, "headers": {"Authorization": f"Bearer {key}"}}
    models = {model: {"reasoning": True, "limit": {"context": CONTEXT, "output": REPLY}}}
    config = {"provider": {"lane": {"npm": f"@ai-sdk/{sdk}", "options": options, "models": models}}}
    config |= {"autoupdate": False, "share": "disabled", "enabled_providers": ["lane"]}
    off = "AUTOUPDATE MODELS_FETCH LSP_DOWNLOAD DEFAULT_PLUGINS EXTERNAL_SKILLS CLAUDE_CODE".split()
    env = {f"OPENCODE_DISABLE_{name}": "1" for name in off} | {"npm_config_offline": "true"}
    env |= {"OPENCODE_PURE": "1", "OPENCODE_CONFIG_CONTENT": json.dumps(config)}
    return [package("opencode-linux-*/bin/opencode"), "run", "-m", f"lane/{model}", ERRAND], env


def pi(home, url, model, key, api):
    kinds = {
        "chat": "openai-completions",
        "messages": "anthropic-messages",
        "responses": "openai-responses",
    }
    provider = {
        "baseUrl": url if api == "messages" else f"{url}/v1",
        "api": kinds[api],
        "apiKey": key,
        "authHeader": True,
        "models": [{"id": model, "reasoning": True, "contextWindow": CONTEXT, "maxTokens": REPLY}],
    }
    save(home / ".pi/agent/models.json", {"providers": {"lane": provider}})
    command = [package(".bin/pi"), "--provider", "lane", "--model", model, "--print", ERRAND]
    return command, {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}


def qwen_code(home, url, model, key, api):
    settings = {"general": {"enableAutoUpdate": False}, "telemetry": {"enabled": False}}
    settings |= {"privacy": {"usageStatisticsEnabled": False}}
    save(
        home / ".qwen/settings.json", settings | {"security": {"auth": {"selectedType": "openai"}}}
    )
    env = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": key, "OPENAI_MODEL": model}
    return [package(".bin/qwen"), "--allowed-tools=run_shell_command", "-p", ERRAND], env


def claude_code(home, url, model, key, api):
    env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key, "ANTHROPIC_MODEL": model}
    off = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"]
    off += ["DISABLE_ERROR_REPORTING", "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"]
    env |= dict.fromkeys(off, "1") | {"CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(REPLY)}
    program = package("@anthropic-ai/claude-code-linux-*/claude")
    return [program, "--print", ERRAND, "--allowedTools", "Bash"], env


def _sdk(program, url, model, key):
    """Returns a program that asks once, with nothing set but the address and the key."""
    asked = {"model": model, "max_tokens": 400, "messages": [{"role": "user", "content": ERRAND}]}
    env = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": key}
    env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_AUTH_TOKEN": key}
    env["NODE_PATH"] = str(Path(os.environ["AGENTS_RIG"], "node_modules"))
    return [*program[:-1], program[-1] % json.dumps(asked)], env


def openai_python(home, url, model, key, api):
    code = "import openai; print(openai.OpenAI().chat.completions.create(**%s))"
    return _sdk([sys.executable, "-c", code], url, model, key)


def anthropic_python(home, url, model, key, api):
    code = "import anthropic; print(anthropic.Anthropic().messages.create(**%s))"
    return _sdk([sys.executable, "-c", code], url, model, key)


def openai_node(home, url, model, key, api):
    code = "new (require('openai'))().chat.completions.create(%s).then(console.log)"
    return _sdk(["node", "-e", code], url, model, key)


def anthropic_node(home, url, model, key, api):
    code = "new (require('@anthropic-ai/sdk'))().messages.create(%s).then(console.log)"
    return _sdk(["node", "-e", code], url, model, key)


def run_agent(agent, api, home, url, model, key, timeout=300):
    """Gives it the errand, and returns how it ended."""
    assert os.environ.get("TEST_OWN_NETWORK"), "run this through scripts/in-own-network.sh"
    (project := home / "project").mkdir(parents=True)
    command, env = agent(home, url, model, key, api)
    return subprocess.run(
        command,
        env={"PATH": os.environ["PATH"], "HOME": str(home), "DO_NOT_TRACK": "1", **env},
        cwd=project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
