"""The fields of the dashboard's forms."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel

from gatekeeper.control.service import RunOptions
from gatekeeper.recipes.candidate import Candidate, flag_changes, split_arguments
from gatekeeper.web.bodies import MAX_REASON
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.units import Seconds
from gates.policy import Policy


class ActionForm(BaseModel):
    confirmed: bool = False
    now: bool = False
    swap: bool = False
    force: bool = False
    partial: bool = False
    reason: str = ""
    expect_baseline: str | None = None
    expect_previous: str | None = None

    def options(self) -> RunOptions:
        if not self.confirmed:
            raise InputError("This takes the lane offline. Tick the box to say that it may.")
        names = {"now", "swap", "force", "all", "partial", "expect_baseline", "expect_previous"}
        return RunOptions(**self.model_dump(include=names))

    def given_reason(self) -> str:
        if not 0 < len(reason := self.reason.strip()) <= MAX_REASON:
            raise InputError(f"Give a reason, of up to {MAX_REASON:,} characters.")
        return reason


class _Keep(BaseModel):
    keep: Seconds


class CandidateForm(ActionForm):
    name: str = ""
    line: str = ""
    model: str = ""
    image: str = ""
    arguments: str = ""
    variables: str = ""
    policy: str = ""
    all: bool = False
    keep: str = ""

    def options(self) -> RunOptions:
        seconds = validate({"keep": self.keep.strip() or 0}, _Keep, "form").keep
        return replace(super().options(), keep=seconds)

    def candidate(self) -> Candidate:
        lines = [
            line.strip().partition("=") for line in self.variables.splitlines() if line.strip()
        ]
        document = {
            "name": self.name.strip() or self.model.strip() or self.image.strip() or "candidate",
            "line": self.line.strip() or None,
            "model": self.model.strip() or None,
            "image": self.image.strip() or None,
            "args": {"set": flag_changes(split_arguments(self.arguments))},
            "env": {name: value if equals else None for name, equals, value in lines},
        }
        candidate = validate(document, Candidate, "candidate")
        if not candidate.changes_anything:
            raise InputError(
                "Nothing differs from the baseline. Give a model, a command or a flag."
            )
        return candidate


@dataclass
class Limit:
    """A setting that bears only on judging, as a text field has it."""

    gate: str
    name: str
    text: str

    @property
    def path(self) -> str:
        return f"{self.gate}.{self.name}"


def limits_of(policy: Policy) -> Iterator[Limit]:
    for gate in policy.gates:
        for name, value in gate.model_dump(mode="json").items():
            role = gate.role_of(name)
            if role.affects == "judging" and not role.while_measuring:
                yield Limit(gate.label, name, "" if value is None else json.dumps(value))


def changed_limits(policy: Policy, form: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for limit in limits_of(policy):
        if (text := str(form.get(limit.path, limit.text)).strip()) != limit.text:
            changes[limit.path] = text or None
            with suppress(ValueError):
                changes[limit.path] = json.loads(text, parse_constant=str)
    return changes
