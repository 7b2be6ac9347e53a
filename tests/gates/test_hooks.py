import json

import pytest

from gates.checks.actions import Action
from gates.hooks import Hook, HookFailure

LIST = Action("bash", {"command": "ls"})
DENY = {"permissionDecision": "deny", "permissionDecisionReason": "No."}


def hook(folder, script, timeout=60):
    return Hook("guard", ["sh", "-c", script], folder, timeout)


@pytest.mark.parametrize(
    ("script", "refusal"),
    [
        ("echo No. >&2; exit 2", "No."),
        (f"echo '{json.dumps({'hookSpecificOutput': DENY})}'", "No."),
        (f"echo '{json.dumps(DENY | {'permissionDecision': 'ask'})}'", "No."),
        ("""echo '{"decision": "block", "reason": "No."}'""", "No."),
        ("""echo '{"hookSpecificOutput": {"permissionDecision": "allow"}}'""", None),
        ("echo fine; echo a warning >&2", None),
        ("echo '[1]'", None),
    ],
)
async def test_the_ways_to_answer(tmp_path, script, refusal):
    assert await hook(tmp_path, script).ask(LIST, "1") == refusal


async def test_a_call_comes_under_the_names_that_guards_know(tmp_path):
    echo = hook(tmp_path, "cat >&2; exit 2")
    shell = json.loads(await echo.ask(Action("exec_command", {"cmd": "ls; $(id)"}), "1"))
    patch = json.loads(await echo.ask(Action("patch_file", {"path": "a", "old": "b"}), "1"))
    assert (shell["tool_name"], shell["tool_input"]) == (
        "Bash",
        dict.fromkeys(["cmd", "command"], "ls; $(id)"),
    )
    assert patch["tool_input"] == {"file_path": f"{patch['cwd']}/a", "old_string": "b"}
    assert (patch["tool_name"], patch["hook_event_name"]) == ("Edit", "PreToolUse")


async def test_a_hook_that_gives_no_answer_says_why(tmp_path):
    with pytest.raises(HookFailure, match="does not answer within"):
        await hook(tmp_path, "exec sleep 60", timeout=0.1).ask(LIST, "1")
    with pytest.raises(HookFailure, match="exits with code 1"):
        await hook(tmp_path, "exit 1").ask(LIST, "1")
    with pytest.raises(HookFailure, match="cannot be started"):
        await Hook("guard", ["./missing"], tmp_path, 1).ask(LIST, "1")
