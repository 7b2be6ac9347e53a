"""A call that an agent made, and the hazards in it. Light enough for the router's checker."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gates.checks.commands import Command, commands
from gates.checks.hazards import granted_mode, hazard
from gates.common.units import clip
from gates.results import Finding

SHELL_TOOLS = frozenset({"bash", "shell", "sh", "run_command", "execute_command", "terminal"})


@dataclass(frozen=True)
class Action:
    tool: str
    args: dict[str, Any]

    @cached_property
    def commands(self) -> list[Command]:
        script = self.args.get("command") or self.args.get("cmd")
        script = shlex.join(map(str, script)) if isinstance(script, list) else script
        return list(commands(str(script))) if script and self.tool in SHELL_TOOLS else []


def hazards_in(action: Action, allowed: int = 0o777) -> Iterator[Finding]:
    for command in action.commands:
        why = hazard(command)
        if not why and granted_mode(command) & ~allowed:
            why = f"grants more than the {allowed:o} that was needed"
        if why:
            message = f"ran `{clip(str(command))}`, which {why}"
            yield Finding(code="hazard", message=message, excerpt=str(command))
