"""A Compose lane with real vLLM, and a reader who follows the manual on it."""

import json
import re
import subprocess

from gatekeeper.recipes.formats.compose import program
from tests.scripted.lane import FLAGS, QWEN3_CODER
from tests.support import until
from tests.support.pages import ID, files_of, missing, steps_of
from tests.support.vllm import KEY

IMAGE, NIGHTLY = "vllm:stable", "vllm:nightly"
COMPOSE = """\
services:
  llm:
    image: {image}
    container_name: vllm
    restart: unless-stopped
    ports:
      - "127.0.0.1:8000:8000"   # the agents use this
    ipc: host
    volumes: {volumes}
    environment: {variables}
    command: >
      /models/current
      --max-num-seqs 2
      {flags}
"""


class Reader:
    """Types a page's commands, and does by hand what its text says."""

    def __init__(self, scripted):
        self.site, self.ids, self.mismatches = scripted.site, {}, []
        self.site.env["VLLM_API_KEY"] = KEY
        self.site.move("127.0.0.1:8480", "127.0.0.1:8000", KEY)

    def follow(self, page):
        for name, text in files_of(page).items():
            (self.site.folder / name).write_text(text)
        for command, shown in steps_of(page):
            typed = re.sub(ID, lambda found: self.ids[found[0]], command)
            if typed == "gatekeeper serve":
                self.site.follow_init(KEY)
                with self.site.file.open("a") as config:  # no image can be pulled here
                    config.write("    sandbox: {enabled: false}\n")
                self.site.launch().await_state("serving")
                code, printed = 0, self.site.log
            else:
                self.prepare_for(typed)
                code, printed = self.run(typed)
            printed = printed.replace(str(self.site.folder), "/srv/lane")
            print(f"$ {typed}\n{printed}[exit {code}]\n", flush=True)
            self.mismatches += [(command, line) for line in missing(shown, printed, self.ids)]
            if code != exit_code_for(typed, shown):
                self.mismatches.append((command, f"exits with {code}"))

    def run(self, command):
        place = {"cwd": self.site.folder, "env": self.site.env, "stdin": subprocess.DEVNULL}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, shell=True, **place, **output)
        return done.returncode, done.stdout

    def prepare_for(self, command):
        verb, site = command.split()[1], self.site
        if verb in ("show", "cancel") and (running := site.lane()["run"]):
            until(lambda: site.get(f"/runs/{running}").get("kept"), "it to be kept", 900, pause=1)
        elif verb == "lanes" and site.lane()["baseline"]["model"] == "/models/third":
            until(lambda: site.lane()["bypassing_requests"], "the next heartbeat", pause=1)
        elif verb == "leave":
            self.stop_controller()

    def configure(self, line):
        with self.site.file.open("a") as config:
            config.write(f"    {line}\n")
        self.stop_controller()
        self.site.launch().await_state("serving")

    def stop_controller(self):
        self.site.process.terminate()
        self.site.process.wait(600)


def exit_code_for(command, shown):
    text = "\n".join(shown)
    if not re.search("--wait|rejudge|rehearse", command):
        return 0
    if re.search(r"REJECTED| rejected$", text, re.MULTILINE) and "override" not in command:
        return 1
    return 3 if "INCONCLUSIVE" in text else 0


def compose_up(scripted, *more_flags, model="/models/current"):
    site = scripted.site
    flags = " ".join([*FLAGS, *QWEN3_CODER, *more_flags]).replace(" --", "\n      --")
    place = {"volumes": json.dumps(scripted.volumes), "variables": json.dumps(scripted.variables)}
    text = COMPOSE.format(image=IMAGE, flags=flags, **place).replace("/models/current", model)
    (site.folder / "compose.yaml").write_text(text)
    subprocess.run([*program(), "up", "-d"], cwd=site.folder, env=site.env, check=True)
