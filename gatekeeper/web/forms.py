"""The fields of the dashboard's forms."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from gatekeeper.config.cron import Schedule
from gatekeeper.config.values import Name
from gatekeeper.control.service import NamedPolicy, RunOptions
from gatekeeper.recipes.candidate import Candidate, flag_changes, split_arguments
from gatekeeper.recipes.flags import canonical
from gatekeeper.recipes.titles import MAX_NAME, joined
from gatekeeper.recipes.variations import (
    combinations,
    has_too_many_numbers,
    variables_among,
    with_flags,
)
from gatekeeper.records.runs import Tuning
from gatekeeper.web.bodies import MAX_REASON
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.units import Seconds
from gates.policy import Policy, load_policy

VARY = "Values to try"
_SEVERAL = re.compile(r"\w[\w.-]*(,\w[\w.-]*)+")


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


class TrialForm(ActionForm):
    policy: str = ""
    all: bool = False
    keep: str = ""

    def options(self) -> RunOptions:
        seconds = validate({"keep": self.keep.strip() or 0}, _Keep, "form").keep
        return replace(super().options(), keep=seconds)

    def named_policy(self) -> NamedPolicy | None:
        return (self.policy, load_policy(self.policy, None)) if self.policy else None


class CandidateForm(TrialForm):
    name: str = ""
    line: str = ""
    model: str = ""
    image: str = ""
    arguments: str = ""
    variables: str = ""
    vary: str = ""

    def options(self) -> RunOptions:
        tuning = Tuning(together=True) if self.vary.strip() else None
        return replace(super().options(), tuning=tuning)

    def _shared(self) -> Candidate:
        words = split_arguments(self.arguments)
        for flag, value in pairwise(split_arguments(re.sub(r", +", ",", self.arguments))):
            if flag.startswith("-") and _SEVERAL.fullmatch(value):
                several = f"To try each, put {flag.removeprefix('--')}={value} under '{VARY}'."
                one = f" If it is one value, write {flag}={value}."
                is_refused = has_too_many_numbers(canonical(flag), value)
                raise InputError(several if is_refused else several + one)
        lines = [line.strip().partition("=") for line in _lines(self.variables)]
        document = {
            "name": self.name.strip(),
            "line": self.line.strip() or None,
            "model": self.model.strip() or None,
            "image": self.image.strip() or None,
            "args": {"set": flag_changes(words)},
            "env": {name: value if equals else None for name, equals, value in lines},
        }
        candidate = validate(document, Candidate, "candidate")
        if not (candidate.changes_anything or self.vary.strip()):
            raise InputError(
                "Nothing differs from the baseline. Give a model, a command or a flag."
            )
        return candidate

    def candidates(self) -> list[Candidate]:
        shared = self._shared()
        if not self.vary.strip():
            return [shared]
        shared.name = shared.name or joined([shared.model, shared.image])
        return [
            with_flags(
                shared.model_copy(update={"variables": variables_among(values)}), values, VARY
            )
            for values in combinations(_lines(self.vary), VARY)
        ]


class ScheduleForm(BaseModel):
    name: Name
    cron: str = ""
    timezone: str = "UTC"
    model: str = ""
    image: str = ""
    policy: str = ""
    drain: bool = False
    confirmed: bool = False

    def schedule(self) -> Schedule:
        tried = {name: text for name in ("model", "image") if (text := getattr(self, name).strip())}
        if (tried or self.drain) and not self.confirmed:
            raise InputError(
                "Its runs can take the lane offline. Tick the box to say that they may."
            )
        if self.policy:
            load_policy(self.policy, None)  # a form must not read the server's files
        document = {
            "cron": self.cron,
            "timezone": self.timezone.strip(),
            "candidate": {"name": ", ".join(tried.values())[-MAX_NAME:], **tried}
            if tried
            else None,
            "policy": self.policy or None,
            "drain": self.drain,
        }
        return validate(document, Schedule, "schedule")


def _lines(text: str) -> list[str]:
    return [line for line in text.splitlines() if line.strip()]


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
                text = value if isinstance(value, str) else json.dumps(value)
                yield Limit(gate.label, name, "" if value is None else text)


def changed_limits(policy: Policy, form: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for limit in limits_of(policy):
        if (text := str(form.get(limit.path, limit.text)).strip()) != limit.text:
            changes[limit.path] = text or None
            with suppress(ValueError):
                changes[limit.path] = json.loads(text, parse_constant=str)
    return changes
