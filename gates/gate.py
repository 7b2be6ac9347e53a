"""What every gate is: settings, a way to measure, and a pure judge."""

import re
from abc import abstractmethod
from collections.abc import AsyncGenerator
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import AfterValidator

from gates.common.documents import Strict
from gates.common.errors import suggest
from gates.results import PROTOCOL_FAULTS, Judgement, Sample
from gates.target import Target

M = TypeVar("M", bound=Sample)

# A server error leaves nothing measured, and a gate that could not measure never passes.
WAIVABLE = PROTOCOL_FAULTS - {"server_error"}


def _waivable(code: str) -> str:
    if code not in WAIVABLE:
        raise ValueError(f"'{code}' cannot be waived. {suggest(code, WAIVABLE)}")
    return code


Waiver = Annotated[str, AfterValidator(_waivable)]


class Gate(Strict, Generic[M]):
    version: ClassVar[int] = 1  # raise it when old samples no longer compare with new ones
    timed: ClassVar[bool] = False
    sample: ClassVar[type[Sample]]
    compares: ClassVar[bool] = True  # its figures with the baseline's, and not only its faults
    # It can be asked again for more replies. All such gates share one rate of faults.
    repeatable: ClassVar[bool] = False
    # Besides the limits, whose names begin with min_ and max_.
    more_is_stricter: ClassVar[frozenset[str]] = frozenset({"samples", "repeats"})
    less_is_stricter: ClassVar[frozenset[str]] = frozenset({"advisory", "waive"})

    gate: str
    advisory: bool = False
    waive: list[Waiver] = []

    @property
    def method(self) -> dict[str, Any]:
        """The settings that shape its samples, as opposed to the judging of them."""
        judging = re.compile(r"advisory|waive|boot_noise|min_.*|max_(?!tokens).*")
        settings = self.model_dump(mode="json").items()
        return {"version": self.version} | {k: v for k, v in settings if not judging.fullmatch(k)}

    @property
    def pooling_method(self) -> dict[str, Any]:
        """The settings that must be equal for two attempts' samples to be judged together."""
        amounts = ("samples", "repeats", "tries", "baseline_tries")
        return {name: value for name, value in self.method.items() if name not in amounts}

    @abstractmethod
    def measure(self, target: Target) -> AsyncGenerator[M, None]:
        """All the I/O, in rounds. The runner stops asking once the judge has an answer."""

    @abstractmethod
    def judge(self, candidate: list[M], baseline: list[M] | None, final: bool) -> Judgement | None:
        """Pure. None asks for another round, and is not an answer when `final`."""

    def unusable(self, baseline: list[M]) -> str | None:
        """Why nothing could be compared with these samples, which is known before any swap."""
        return None
