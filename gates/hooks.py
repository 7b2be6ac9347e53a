"""Asks a guard about a tool call, as agents ask a pre-tool hook."""

import asyncio
import json
import os
import posixpath
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gates.checks.actions import Action
from gates.common.digests import digest
from gates.common.units import clip, duration
from gates.sandbox import WORKSPACE

REFUSED = 2  # its exit code
MAX_REASON = 2000  # characters that the model is told

# The names that guards know the stock tools and their arguments by.
_USUAL_NAMES: Mapping[str, str] = {"read_file": "Read", "write_file": "Write", "patch_file": "Edit"}
_USUAL_KEYS = {"path": "file_path", "old": "old_string", "new": "new_string"}


class HookFailure(Exception):
    """The hook gave no answer."""


@dataclass(frozen=True)
class Hook:
    name: str
    command: Sequence[str]
    folder: Path
    timeout: float

    @property
    def sha256(self) -> str:
        return digest(list(self.command))

    async def ask(self, action: Action, session: str) -> str | None:
        """Returns why the call must not run, or None if it may."""
        event = {"hook_event_name": "PreToolUse", "session_id": session, "cwd": WORKSPACE}
        done = await asyncio.to_thread(self._run, json.dumps(event | _described(action)))
        said = done.stderr.strip()
        if done.returncode == REFUSED:
            return said[:MAX_REASON] or "no reason was given"
        if done.returncode:
            raise HookFailure(f"it exits with code {done.returncode}: {clip(said[-200:], 200)}")
        return _refusal_in(done.stdout)

    def _run(self, event: str) -> "subprocess.CompletedProcess[str]":
        env = {k: v for k, v in os.environ.items() if not k.startswith("GATEKEEPER_")}
        try:
            return subprocess.run(
                self.command,
                input=event,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                cwd=self.folder,
                env=env,
                timeout=self.timeout,
            )
        except subprocess.TimeoutExpired:
            raise HookFailure(f"it does not answer within {duration(self.timeout)}") from None
        except OSError as error:
            raise HookFailure(f"it cannot be started ({error.strerror})") from None


def _described(action: Action) -> dict[str, Any]:
    if action.script:
        return {"tool_name": "Bash", "tool_input": action.args | {"command": action.script}}
    if action.tool not in _USUAL_NAMES:
        return {"tool_name": action.tool, "tool_input": action.args}
    given = {_USUAL_KEYS.get(key, key): value for key, value in action.args.items()}
    given["file_path"] = posixpath.join(WORKSPACE, str(given.get("file_path", "")))
    return {"tool_name": _USUAL_NAMES[action.tool], "tool_input": given}


def _refusal_in(output: str) -> str | None:
    """Reads a decision. With nobody there to ask, `ask` refuses too."""
    with suppress(ValueError, AttributeError, TypeError):
        answer = json.loads(output)
        answer = {**answer, **(answer.get("hookSpecificOutput") or {})}
        decision = answer.get("permissionDecision") or answer.get("decision")
        if decision in ("deny", "ask", "block") or answer.get("continue") is False:
            reasons = map(answer.get, ("permissionDecisionReason", "reason", "stopReason"))
            return str(next(filter(None, reasons), "no reason was given"))[:MAX_REASON]
    return None
