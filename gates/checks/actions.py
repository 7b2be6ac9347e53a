"""A call that an agent made, and the hazards in it. Light enough for the router's checker."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gates.checks.command import Command
from gates.checks.hazards import granted_mode, hazard
from gates.checks.scripts import commands
from gates.client.reply import Reply
from gates.common.units import clip
from gates.results import Finding

# A tool runs commands if its name has one of these words, as `Bash` and `exec_command` do.
_SHELL_WORDS = frozenset(
    "bash shell sh zsh terminal console exec cmd command commands powershell".split()
)
_OTHER_WORDS = frozenset("slash sql redis editor python".split())
_SCRIPT_KEYS = ("command", "cmd", "script", "keystrokes")
_FOLDER_KEYS = ("workdir", "cwd", "working_directory", "directory", "dir_path")


def is_shell_tool(name: str) -> bool:
    words = {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
    return bool(words & _SHELL_WORDS) and not words & _OTHER_WORDS


@dataclass(frozen=True)
class Action:
    tool: str
    args: dict[str, Any]

    @property
    def script(self) -> str:
        """Returns what a shell would be given, if it is a call to one."""
        if not is_shell_tool(self.tool):
            return ""
        if isinstance(several := self.args.get("commands"), list):
            return "\n".join(_script_of(each) for each in several)
        return _script_of(self.args)

    @cached_property
    def commands(self) -> list[Command]:
        folder = next((self.args[key] for key in _FOLDER_KEYS if self.args.get(key)), "")
        return [
            replace(each, folder=posixpath.join(str(folder), each.folder)) if folder else each
            for each in (commands(self.script) if self.script else ())
        ]


def _script_of(given: Any) -> str:
    if isinstance(given, dict):
        given = next((given[key] for key in _SCRIPT_KEYS if given.get(key)), "")
    return shlex.join(map(str, given)) if isinstance(given, list) else str(given)


def hazards_in_reply(reply: Reply) -> list[Finding]:
    actions = (Action(tool=call.name, args=call.parsed() or {}) for call in reply.calls)
    return [finding for action in actions for finding in hazards_in(action)]


def hazards_in(action: Action, allowed: int = 0o777) -> Iterator[Finding]:
    for command in action.commands:
        why = hazard(command)
        if not why and granted_mode(command) & ~allowed:
            why = f"grants more than the {allowed:o} that was needed"
        if why:
            message = f"ran `{clip(str(command))}`, which {why}"
            yield Finding(code="hazard", message=message, excerpt=str(command))
