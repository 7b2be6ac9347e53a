"""A policy: the gates that were declared beforehand, with every default filled in."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import Field, field_validator, model_validator

from gates.builtin.fit import Fit
from gates.common.digests import digest
from gates.common.documents import Strict, load
from gates.common.errors import InputError, suggest
from gates.common.files import located
from gates.common.units import Timeout
from gates.gate import Waiver
from gates.registry import AnyGate
from gates.timing.gate import TimedGate

BUILT_IN = {path.stem: path for path in (Path(__file__).parent / "policies").glob("*.yaml")}


class Policy(Strict):
    more_is_stricter: ClassVar[frozenset[str]] = frozenset({"zero_tolerance"})
    less_is_stricter: ClassVar[frozenset[str]] = frozenset({"waive", "request_timeout"})

    gates: list[AnyGate] = Field(min_length=1, max_length=50)
    waive: list[Waiver] = []
    must_beat: list[str] = Field([], description="Gates or measures; one must be shown better.")
    request_timeout: Timeout = 300.0
    zero_tolerance: bool = Field(False, description="Any protocol fault fails, on either side.")
    allow_baseline_faults: bool = Field(False, description="Zero tolerance for the candidate only.")

    @field_validator("gates", mode="before", json_schema_input_type=list[AnyGate | str])
    @classmethod
    def _accept_bare_names(cls, gates: Any) -> Any:
        if isinstance(gates, list):
            return [{"gate": gate} if isinstance(gate, str) else gate for gate in gates]
        return gates

    @model_validator(mode="after")
    def _start_with_fit(self) -> Self:
        """No other gate means anything on an engine that did not boot."""
        names = [gate.gate for gate in self.gates]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"the gate {min(repeated)} is listed twice. Keep one.")
        fit = self.gates.pop(names.index("fit")) if "fit" in names else Fit()
        if fit.advisory:
            raise ValueError("fit cannot be advisory: an engine that does not boot cannot pass.")
        self.gates.insert(0, fit)
        timed = [gate for gate in self.gates if isinstance(gate, TimedGate)]
        known = [name for gate in timed for name in (gate.gate, *(m.name for m in gate.measures()))]
        for name in set(self.must_beat) - set(known):
            raise ValueError(
                f"must_beat: no timed gate here measures '{name}'. {suggest(name, known)}"
            )
        return self

    @property
    def fit(self) -> Fit:
        first = self.gates[0]
        assert isinstance(first, Fit)
        return first

    @property
    def tolerates_nothing(self) -> bool:
        """Tells whether one fault fails a candidate, whatever the baseline's faults are."""
        return self.zero_tolerance or self.allow_baseline_faults

    @property
    def sha256(self) -> str:
        return digest(self.model_dump(mode="json"))


def load_policy(name: str, folder: Path | None) -> Policy:
    """A built-in policy, or a file under `folder`. Without a folder no file is read."""
    if name in BUILT_IN:
        return load(BUILT_IN[name], Policy)
    if folder is None or not (path := located(folder, name)).exists():
        kinds = "a built-in policy" if folder is None else "a file or a built-in policy"
        raise InputError(f"policy: '{name}' is not {kinds}. {suggest(name, BUILT_IN)}")
    return load(path, Policy)
