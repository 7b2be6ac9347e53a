"""A policy: the gates that were declared beforehand, with every default filled in."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, TypeAdapter, ValidationError, field_validator, model_validator

from gates.builtin.duplicate_calls import DuplicateCalls
from gates.builtin.fit import Fit
from gates.builtin.regressions import Regressions
from gates.common.digests import digest
from gates.common.documents import explain, load, validate
from gates.common.errors import InputError, suggest
from gates.common.files import located
from gates.common.units import Timeout
from gates.gate import Gate, Waiver
from gates.registry import AnyGate
from gates.settings import Ceiling, Floor, Leniency, Neutral, Role, Settings
from gates.timing.gate import RatioLimit, TimedGate

BUILT_IN = {path.stem: path for path in (Path(__file__).parent / "policies").glob("*.yaml")}
MAX_GATES = 50
RESERVED_NAMES = ("fit", "must_beat", "time_to_finish", "live_traffic")  # a run has such results


def _leaves_fewer_ways(old: list[str], new: list[str]) -> bool:
    """Tells whether `must_beat` became stricter. Any one of its names will do for a pass."""
    return bool(new) and (not old or set(new) < set(old))


class Policy(Settings):
    gates: list[AnyGate] = Field(min_length=1, max_length=MAX_GATES)
    waive: Leniency[list[Waiver]] = []
    must_beat: Annotated[list[str], Role("judging", _leaves_fewer_ways)] = Field(
        [], description="Gates or measures; one must be shown better."
    )
    max_time_to_finish: Ceiling[RatioLimit] = Field(
        1.5, description="Of the tokens that the baseline takes for the same tasks."
    )
    request_timeout: Ceiling[Timeout] = 300.0
    zero_tolerance: Floor[bool] = Field(
        False, description="Any protocol fault fails, on either side."
    )
    allow_baseline_faults: Neutral[bool] = Field(
        False, description="Zero tolerance for the candidate only."
    )

    @field_validator("gates", mode="before", json_schema_input_type=list[AnyGate | str])
    @classmethod
    def _accept_bare_names(cls, gates: Any) -> Any:
        if isinstance(gates, list):
            return [{"gate": gate} if isinstance(gate, str) else gate for gate in gates]
        return gates

    @field_validator("gates")
    @classmethod
    def _add_companions(cls, gates: list[AnyGate]) -> list[AnyGate]:
        completed = []
        for gate in gates:
            completed.append(gate)
            if gate.companion and all(each.gate != gate.companion for each in (*gates, *completed)):
                document = {"gate": gate.companion, "advisory": gate.advisory}
                completed.append(TypeAdapter(AnyGate).validate_python(document))
        return completed

    @model_validator(mode="after")
    def _require_distinct_names(self) -> Self:
        for gate in self.gates:
            if gate.name and isinstance(gate, Fit):
                raise ValueError("a policy has one fit gate, which takes no `name`. Leave it out.")
            if gate.adapter and isinstance(gate, Fit):
                raise ValueError("fit judges the engine, and takes no `adapter`. Leave it out.")
            if gate.name in RESERVED_NAMES:
                raise ValueError(f"'{gate.name}' cannot be a gate's name. Choose another.")
        label, times = Counter(gate.label for gate in self.gates).most_common(1)[0]
        if times > 1:
            fix = "Keep one" if label == "fit" else "Keep one, or give each a `name` of its own"
            raise ValueError(f"the gate {label} is listed twice. {fix}.")
        return self

    @model_validator(mode="after")
    def _start_with_fit(self) -> Self:
        """Puts `fit` first, since no other gate means anything on an engine that did not boot."""
        fit = next((gate for gate in self.gates if isinstance(gate, Fit)), Fit())
        if fit.advisory:
            raise ValueError("fit cannot be advisory: an engine that does not boot cannot pass.")
        self.gates = [fit, *(gate for gate in self.gates if gate is not fit)]
        return self

    @model_validator(mode="after")
    def _require_measures_to_beat(self) -> Self:
        for name in self.must_beat:
            try:
                self.require_measure(name, "must_beat")
            except InputError as error:
                raise ValueError(str(error)) from None
        return self

    def require_untimed(self) -> None:
        if timed := [gate.label for gate in self.gates if gate.timed]:
            raise InputError(
                f"policy: {timed[0]} is timed, and needs the lane to itself for a short while. "
                "Let the check close the lane (`drain`), or leave the gate out."
            )

    def require_measure(self, name: str, setting: str) -> None:
        """Raises unless that names one of its timed gates, or something that they measure."""
        known = []
        for gate in self.gates:
            if isinstance(gate, TimedGate):
                known += [gate.label, *(measure.name for measure in gate.measures())]
        if name not in known:
            hint = suggest(name, known)
            raise InputError(f"{setting}: no timed gate here measures '{name}'. {hint}")

    @property
    def min_context(self) -> int | None:
        """Returns the context that a candidate needs, or None if that is the baseline's."""
        return next(gate.min_context for gate in self.gates if isinstance(gate, Fit))

    @property
    def tolerates_nothing(self) -> bool:
        """Tells whether one fault fails a candidate, whatever the baseline's faults are."""
        return self.zero_tolerance or self.allow_baseline_faults

    @property
    def sandbox_programs(self) -> list[str] | None:
        """Returns the programs that its gates need in a sandbox, or None if none needs one."""
        needs = [gate.sandbox_programs for gate in self.gates]
        if all(programs is None for programs in needs):
            return None
        return sorted({program for programs in needs for program in programs or ()})

    @property
    def sha256(self) -> str:
        return digest(self.model_dump(mode="json"))

    def light(self, timed: bool) -> Self:
        """Returns the policy for a check: the quick gates once each, and timed ones if wanted."""
        fit, *others = self.gates
        quick = [short for gate in others if (short := gate.for_check())]
        gates = [fit, *(quick or [DuplicateCalls()])]
        if timed:
            gates += [gate for gate in others if gate.needs_idle_baseline]
        return self.model_copy(update={"gates": gates, "must_beat": []})

    def with_pinned(self, cases: list[str]) -> Self:
        """Returns it with a gate for a lane's pinned cases: its own, or else a last one."""
        gates = list(self.gates)
        if cases and not any(isinstance(gate, Regressions) for gate in gates):
            gates.append(Regressions())
        for position, gate in enumerate(gates):
            if isinstance(gate, Regressions):
                gates[position] = gate.model_copy(update={"cases": cases})
        return self.model_copy(update={"gates": gates})

    def with_adapters(self, changed: Iterable[str]) -> Self:
        """Returns it with its probes and packs for each of these adapters that it does not name."""
        gates, own = (
            list(self.gates),
            [g for g in self.gates if g.judges_adapters and not g.adapter],
        )
        for adapter in sorted(set(changed) - self.adapters):
            for gate in own:
                name = _name_for(adapter, gate.label, [each.label for each in gates])
                gates.append(gate.model_copy(update={"adapter": adapter, "name": name}))
        if len(gates) > MAX_GATES:
            fix = (
                "Change fewer adapters at a time, or give each a gate with `adapter` in the policy"
            )
            raise InputError(f"The changed adapters need more than {MAX_GATES} gates. {fix}.")
        return self.model_copy(update={"gates": gates})

    @property
    def adapters(self) -> set[str]:
        return {gate.adapter for gate in self.gates if gate.adapter}

    def with_changes(self, changes: Mapping[str, Any]) -> "Policy":
        """Returns it with other settings, each named as `GATE.SETTING` or as one of its own."""
        document = self.model_dump(mode="json")
        gates = {
            gate.label: entry for gate, entry in zip(self.gates, document["gates"], strict=True)
        }
        for path, value in changes.items():
            label, dot, name = path.rpartition(".")
            if dot and label not in gates:
                raise InputError(f"{path}: the policy has no such gate. {suggest(label, gates)}")
            (gates[label] if dot else document)[name] = value
        if "gates" in changes:
            return validate(document, Policy, "policy")
        try:
            return Policy.model_validate(document)
        except ValidationError as error:  # it names each setting as the change did
            errors = [each | {"loc": _by_label(each["loc"], [*gates])} for each in error.errors()]
            raise InputError(explain(errors, "policy", document | gates)) from None

    def shortfall(self, lanes: Self) -> list[str]:
        """Says in what it asks less of a candidate than the lane's own policy does."""
        own: dict[tuple[str, str], Gate[Any]]
        own = {(gate.gate, gate.label): gate for gate in self.gates if not gate.advisory}
        deciding = [(g, own.get((g.gate, g.label))) for g in lanes.gates if not g.advisory]
        missing = [gate.label for gate, same in deciding if not same]
        looser = list(self.asks_less_than(lanes))
        looser += [f"{g.label}.{n}" for g, same in deciding if same for n in same.asks_less_than(g)]
        parts = (("never ran", missing), ("may be looser", looser))
        return [f"{', '.join(names)} {verb}" for verb, names in parts if names]

    def switched_off(self) -> Iterator[str]:
        yield from super().switched_off()
        for gate in self.gates:
            yield from (f"{gate.label}: {each}" for each in gate.switched_off())

    def loosened_since(self, before: Self) -> Iterator[str]:
        yield from super().loosened_since(before)
        gates: dict[tuple[str, str], Gate[Any]] = {(g.gate, g.label): g for g in self.gates}
        for old in before.gates:
            if new := gates.get((old.gate, old.label)):
                yield from (f"{old.label}.{change}" for change in new.loosened_since(old))
            else:
                yield f"{old.label} was dropped"


def _name_for(adapter: str, label: str, taken: list[str]) -> str:
    name = re.sub(r"[^\w-]", "_", f"{adapter}-{label}", flags=re.ASCII)[-36:]
    return f"{name}-{len(taken)}" if name in taken else name


def load_policy(name: str, folder: Path | None) -> Policy:
    """Loads a built-in policy, or a file under `folder`. Without a folder no file is read."""
    if name in BUILT_IN:
        return load(BUILT_IN[name], Policy)
    if folder is None or not (path := located(folder, name)).exists():
        kinds = "a built-in policy" if folder is None else "a file or a built-in policy"
        raise InputError(f"policy: '{name}' is not {kinds}. {suggest(name, BUILT_IN)}")
    return load(path, Policy)


def _by_label(place: tuple[int | str, ...], labels: list[str]) -> tuple[int | str, ...]:
    match place:
        case ("gates", int(number), *rest):
            return (labels[number], *rest)
    return place
