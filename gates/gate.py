"""What every gate is: settings, a way to measure, a pure judge, and what it needs for those."""

import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from statistics import fmean
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

from pydantic import AfterValidator, Field

from gates.client.endpoint import EndpointError
from gates.common.errors import suggest
from gates.counts.comparison import Try
from gates.counts.failures import Allowance, Failure
from gates.pace import Pace, Span, shared_out
from gates.results import PROTOCOL_FAULTS, GateResult, Judgement, Sample
from gates.settings import Leniency, Settings
from gates.target import Target

M = TypeVar("M", bound=Sample)

# A server error leaves nothing measured, and a gate that could not measure never passes.
WAIVABLE = PROTOCOL_FAULTS - {"server_error"}


def _waivable(code: str) -> str:
    if code not in WAIVABLE:
        raise ValueError(f"'{code}' cannot be waived. {suggest(code, WAIVABLE)}")
    return code


def _plain_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
        raise ValueError("a name is up to 40 letters, digits, dashes and underscores.")
    return name


Waiver = Annotated[str, AfterValidator(_waivable)]


class CannotMeasure(EndpointError):
    """Something other than the model is at fault, so the gate ends as `error`."""


class MustNotRun(CannotMeasure):
    """Measuring would do harm, so the run is refused even if the gate is advisory."""


class Gate(Settings, Generic[M]):
    sample: ClassVar[type[Sample]]
    version: ClassVar[int] = 1  # raise it when old samples no longer compare with new ones
    timed: ClassVar[bool] = False  # it needs the engine to itself
    compares: ClassVar[bool] = True  # its figures with the baseline's, and not only its faults
    reusable: ClassVar[bool] = True  # its samples still hold in a later run
    uses_hook: ClassVar[bool] = False  # its samples depend on the hook that the candidate has
    tests_only_the_model: ClassVar[bool] = False  # its choices, so the same model is spared it
    judges_adapters: ClassVar[bool] = False  # a changed adapter gets a copy of it
    may_abstain: ClassVar[bool] = False  # its judge's `skipped` leaves the verdict to the others
    # It judges the engine's start and survival, so a trial is measured first and again last.
    checks_liveness: ClassVar[bool] = False
    goes_deep: ClassVar[bool] = False  # it sends prompts as long as the baseline has survived
    companion: ClassVar[str | None] = None  # a gate that a policy gets with it

    gate: str
    # Left out of the dump when not set, so that a policy keeps its hash.
    name: Annotated[str, AfterValidator(_plain_name)] | None = Field(
        None,
        description="Tells two gates of one kind apart.",
        exclude_if=lambda name: name is None,
    )
    adapter: str | None = Field(
        None,
        min_length=1,
        description="A LoRA adapter to ask on both sides, instead of the model.",
        exclude_if=lambda adapter: adapter is None,
    )
    advisory: Leniency[bool] = False
    waive: Leniency[list[Waiver]] = []

    @abstractmethod
    def measure(self, target: Target) -> AsyncGenerator[M, None]:
        """Does all the I/O, in rounds. The runner stops asking once the judge has an answer."""

    @abstractmethod
    def judge(self, candidate: list[M], baseline: list[M] | None, final: bool) -> Judgement | None:
        """Judges from the samples alone. None asks for another round, unless it is `final`."""

    def failures(self, sample: M) -> Iterable[Failure]:
        """Returns what went wrong in a sample besides protocol faults, for the rule to compare."""
        return ()

    @property
    def label(self) -> str:
        """Returns what its result and its samples go by."""
        return self.name or self.gate

    @property
    def method(self) -> dict[str, Any]:
        """Returns the settings that must be equal for the baseline's samples to be reused."""
        return self._settings_that_affect("samples", "amount")

    @property
    def pooling_method(self) -> dict[str, Any]:
        """Returns the settings that must be equal for two attempts to be judged together."""
        return self._settings_that_affect("samples")

    def _settings_that_affect(self, *what: str) -> dict[str, Any]:
        settings = self.model_dump(mode="json").items()
        kept = {name: value for name, value in settings if self.role_of(name).affects in what}
        return {"version": self.version, **kept}

    @property
    def needs_idle_baseline(self) -> bool:
        """Tells whether the baseline can be measured only once the lane is drained."""
        return self.timed and self.compares

    @property
    def depends_on_host(self) -> bool:
        """Tells whether its samples compare only with those taken at about the same time."""
        return False

    @property
    def gpu_limits(self) -> list[str]:
        """Returns the names of its limits that are set and need a GPU to be read."""
        return []

    @property
    def sandbox_programs(self) -> set[str] | None:
        """Returns the programs that it needs in a sandbox, or None if it needs no sandbox."""
        return None

    @property
    def host_access(self) -> dict[str, Any]:
        """Returns the settings by which it runs, reads or calls something from this host."""
        return {}

    def for_check(self) -> Self | None:
        """Returns its short form for a lane's default check, or None if it has no part in that."""
        return None

    async def prepare(self, target: Target) -> Self:
        """Returns itself with whatever could drift pinned. Called before any drain.

        Raises CannotMeasure for what is already known not to work.
        """
        return self

    def unusable(self, baseline: list[M]) -> str | None:
        """Says why nothing could be compared with these samples, before any swap."""
        return None

    def untested(self, baseline: list[M]) -> str | None:
        """Says what a candidate is not held to, given these samples of the baseline."""
        return None

    def shows_broken_lane(self, samples: list[M]) -> bool:
        """Tells whether no working lane gives these samples, so that they excuse nothing."""
        return False

    def shows_same_model(self, candidate: list[M], baseline: list[M]) -> bool:
        """Tells whether these samples prove that the candidate's model is the baseline's."""
        return False

    def left_out(self, candidate: list[M], baseline: list[M] | None) -> str | None:
        """Says what it did not ask, because another gate had already failed."""
        return None

    def doubts_baseline(self, result: GateResult, baseline: list[M]) -> bool:
        """Tells whether the result counts only once the baseline has been measured again."""
        return False

    def estimate_seconds(self, baseline: list[M], pace: Pace | None) -> Span | None:
        """Estimates how long it keeps the lane offline, or returns None if that is not known."""
        if not baseline:
            return None
        seconds = sum(sample.usage.seconds for sample in baseline)
        return seconds, seconds

    def needs_long_prompt(self, baseline: list[M], target: Target) -> bool:
        """Tells whether the baseline can now be asked more than these samples show.

        That is so once it is known to serve longer prompts, or a crash of it would cost nothing.
        """
        return False

    def has_yet_to_strain(self, pace: Pace) -> bool:
        """Tells whether it will send the baseline a longer prompt than that has ever served."""
        return False

    def wants_second_start(self, candidate: list[M], result: GateResult) -> bool:
        """Tells whether the result may only be that of a cold start."""
        return False

    def longest_prompt(self, samples: list[M]) -> int:
        """Returns the tokens of the longest prompt that these show the engine to have served."""
        return 0


class ItemGate(Gate[M]):
    """A gate of independent items, such as probes or scenarios. Each sample is one try at one.

    It names each try's `failures`, and gates.counts compares them and plans further tries. Its own
    `judge` holds only absolute limits, and describes the samples.
    """

    @abstractmethod
    def items(self, target: Target) -> Sequence[str]: ...

    @abstractmethod
    async def ask(self, target: Target, item: str) -> M: ...

    @abstractmethod
    def usual_seconds(self, pace: Pace) -> float:
        """Estimates the time for one pass in turn, where there are no samples to go by."""

    @property
    def allowance(self) -> Allowance:
        return Allowance()

    def at_once(self, target: Target) -> int:
        return target.at_once

    def passes(self, target: Target) -> int:
        passes, baseline_passes, _ = self.allowance
        return max(passes, baseline_passes) if target.role == "baseline" else passes

    def first_tries(self, target: Target) -> list[Try]:
        return [Try(item) for item in self.items(target)] * self.passes(target)

    async def measure(self, target: Target) -> AsyncGenerator[M, None]:
        for each in self.first_tries(target):
            yield await self.ask(target, each.item)

    def estimate_seconds(self, baseline: list[M], pace: Pace | None) -> Span | None:
        seconds = self.seconds_in_turn(baseline, pace)
        return None if seconds is None else shared_out(seconds, pace.at_once if pace else 1)

    def seconds_in_turn(self, baseline: list[M], pace: Pace | None) -> float | None:
        """Estimates the first tries of a candidate that is as quick as the baseline."""
        if not baseline:
            return self.allowance.passes * self.usual_seconds(pace) if pace else None
        times = defaultdict(list)
        for sample in baseline:
            for item in sample.asked_items:
                times[item].append(sample.usage.seconds)
        return self.allowance.passes * sum(map(fmean, times.values()))
