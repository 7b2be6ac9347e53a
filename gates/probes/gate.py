"""What gates with fixed questions share: asking, confirming, comparing with the baseline."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from gates.common.errors import suggest
from gates.common.units import Tokens, count
from gates.faults.comparison import MOST_STREAK, longest_streak
from gates.faults.tally import REGULAR_TRIES, Excuses, Spot, Tally
from gates.gate import WAIVABLE, Series, SeriesGate
from gates.pace import Pace
from gates.probes.probe import Asker, Probe
from gates.results import Finding, Judgement, Measurement, Sample, question
from gates.settings import Effort, Role
from gates.stats.counts import rate_ruled_out, sign_test
from gates.target import Target

SIGNIFICANCE = 0.01
LANDING_TRIES = 2  # at a probe whose replies do not come to what it is about

# More of them make a wrong answer harder to confirm, and fewer make a right one easier to miss.
Tries = Annotated[int, Role("amount")]


class Attempt(Sample):
    probe: str
    number: int = 1  # of this try at the probe, among those in a row
    mistake: str | None = None
    thought_too_long: bool = False
    surplus: bool = False  # it made more calls than were asked for
    missed: bool = False  # it never came to what the probe is about

    @property
    def right(self) -> bool:
        return not (self.mistake or self.thought_too_long)

    @property
    def questions(self) -> list[str]:
        return [] if self.missed and not self.faults else [self.probe]

    def is_fault(self, finding: Finding) -> bool:
        """Counts a call that nobody asked for as a fault too, since it has side effects."""
        return super().is_fault(finding) or (self.surplus and finding.code == "call_count")


class ProbeGate(SeriesGate[Attempt]):
    sample = Attempt
    version = 2
    repeatable = True
    ignored: ClassVar[frozenset[str]] = frozenset()
    modes: ClassVar[tuple[bool, ...]] = (False, True)  # whether streamed
    absolute: ClassVar[bool] = False  # any working model gets these right
    quick: ClassVar[bool] = False  # one pass is short enough for a lane's default check

    repeats: Effort[int] = Field(1, ge=1, le=1000)
    max_tokens: Tokens = 4096
    tries: Tries = Field(
        6, ge=2, le=20, description="Wrong this often in a row is confirmed wrong."
    )
    baseline_tries: Tries = Field(3, ge=1, le=20, description="Right this often in a row counts.")
    skip: list[str] = Field([], description="Probes to leave out, by name.")

    @abstractmethod
    def probes(self) -> Sequence[Probe]: ...

    @model_validator(mode="after")
    def _skip_known_probes(self) -> Self:
        names = {probe.name for probe in self.probes()}
        if unknown := set(self.skip) - names:
            raise ValueError(
                f"skip: there is no probe '{min(unknown)}'. {suggest(min(unknown), names)}"
            )
        if names <= set(self.skip):
            raise ValueError("skip leaves no probe. Leave the gate out instead.")
        return self

    def series(self, target: Target) -> Iterator[Series[Attempt]]:
        baseline = Tally()
        baseline.add(self.scope, target.baseline)
        passes = 1 if target.role == "baseline" else self.repeats
        for _, probe, stream in product(range(passes), self._chosen, self.modes):
            yield partial(self._tries, probe, stream, baseline)

    async def _tries(
        self, probe: Probe, stream: bool, baseline: Tally, target: Target
    ) -> AsyncGenerator[Attempt, None]:
        tries: list[Attempt] = []
        while not tries or self._wants_another(tries, target, baseline):
            tries.append(attempt := await self.attempt(target, probe, stream))
            attempt.number = len(tries)
            planned = self._baseline_tries if target.role == "baseline" else 1
            attempt.confirming = attempt.number > planned
            yield attempt

    @property
    def _chosen(self) -> list[Probe]:
        return [probe for probe in self.probes() if probe.name not in self.skip]

    @property
    def _baseline_tries(self) -> int:
        return max(self.baseline_tries, self.repeats)

    def _wants_another(self, tries: list[Attempt], target: Target, baseline: Tally) -> bool:
        """Tells whether to ask the same probe again, to see if what went wrong repeats."""
        landed = [each for each in tries if each.questions]
        if target.role == "baseline":
            # It cannot be asked again once it is parked, so all of its tries are taken now.
            if len(landed) < REGULAR_TRIES and any(each.faults for each in landed):
                return len(tries) < max(self._baseline_tries, MOST_STREAK)
            return len(tries) < self._baseline_tries
        faults = [self._counted_faults(each, target) for each in landed] or [set()]
        if steady := [spot for spot in set.intersection(*faults) if not baseline.is_regular(spot)]:
            streak = max(longest_streak(baseline, spot) for spot in steady)
            return len(landed) < streak and len(tries) < 2 * streak
        last = tries[-1]
        if not landed and last.right:
            return len(tries) < LANDING_TRIES
        hopeless = last.surplus or (last.thought_too_long and last.number > 1)
        excused = any(
            isinstance(each, Attempt) and each.probe == last.probe and not each.right
            for each in target.baseline
        )
        wrong = not any(each.right for each in tries)
        return wrong and not (hopeless or excused) and len(tries) < self.tries

    def _counted_faults(self, attempt: Attempt, target: Target) -> set[Spot]:
        excuses = Excuses(self.waive, quirks=not target.baseline)
        return {self.scope.spot(fault) for fault in excuses.remaining(attempt)}

    async def attempt(self, target: Target, probe: Probe, stream: bool) -> Attempt:
        target.progress.asking = question(probe.name, stream)
        await probe.ask(ask := Asker(target, stream, self.max_tokens, self.ignored))
        attempt = Attempt(
            probe=question(probe.name, stream), findings=ask.findings(probe.name), missed=ask.missed
        )
        for exchange in ask.exchanges:
            for finding in exchange.findings:
                if finding.code == "truncated" and target.reasons:
                    attempt.thought_too_long = True
                elif finding.code == "truncated":
                    budget = exchange.request["max_tokens"]
                    attempt.mistake = attempt.mistake or f"had not finished after {budget} tokens"
                elif finding.code not in WAIVABLE:
                    attempt.mistake = attempt.mistake or finding.message
            asked, made = len(probe.calls or ()), len(exchange.reply.calls)
            attempt.surplus |= exchange.has("call_count") and made > asked > 0
        return attempt

    def for_check(self) -> Self | None:
        return self.model_copy(update={"repeats": 1}) if self.quick else None

    def first_tries(self, baseline: list[Attempt]) -> list[Attempt]:
        return [attempt for attempt in baseline if attempt.number == 1] * self.repeats

    def usual_seconds(self, pace: Pace) -> float:
        once = sum(pace.seconds(probe.replies, probe.prompt_tokens) for probe in self._chosen)
        return once * len(self.modes) * self.repeats

    def unusable(self, baseline: list[Attempt]) -> str | None:
        if any(attempt.right for attempt in baseline):
            return None
        cause = baseline[0].mistake or "its reasoning is cut off; raise max_tokens"
        return f"it gets no probe right itself ({cause})"

    def judge(
        self, candidate: list[Attempt], baseline: list[Attempt] | None, final: bool
    ) -> Judgement | None:
        if not final and not any(each.number >= self.tries for each in candidate):
            return None
        # Only what the baseline always gets right can be held against the candidate.
        excused = {attempt.probe for attempt in baseline or [] if not attempt.right}
        counted = [attempt for attempt in candidate if attempt.probe not in excused]
        wrong = [a for a in _never_right(counted) if a.mistake and a.number >= self.tries]
        blamed = wrong and (baseline or self.absolute or wrong[0].probe == candidate[0].probe)
        if not (blamed or final):
            return None
        ours, theirs = _first_tries(candidate), _first_tries(baseline or [])
        losses = sum(ours[name] < theirs[name] for name in ours.keys() & theirs.keys())
        wins = sum(ours[name] > theirs[name] for name in ours.keys() & theirs.keys())
        score = f"{sum(ours.values()):.3g} of {len(ours)} probes right at the first try"
        cut = [a for a in counted or candidate if a.thought_too_long and a.number > 1]
        judgement = Judgement(status="failed", summary=score)
        if blamed:
            judgement.summary = f"{wrong[0].mistake} (probe '{wrong[0].probe}')"
        elif cut:
            judgement.status = "inconclusive"
            judgement.summary = (
                f"replies to '{cut[0].probe}' were cut off in their reasoning; "
                f"raise max_tokens above {self.max_tokens}"
            )
        elif sign_test(losses, wins) < SIGNIFICANCE:
            judgement.summary += f"; it missed {losses} that the baseline got right"
        elif wrong:
            judgement.status = "inconclusive"
            judgement.summary = (
                f"no protocol fault, but {count(len({a.probe for a in wrong}), 'probe')} always "
                "got a wrong answer; only a baseline could tell that from a weaker model"
            )
        elif not ours:
            judgement.status, judgement.summary = "inconclusive", "no probe could be measured"
            return judgement
        elif any(ours.values()):
            judgement.status = "passed"
            judgement.summary += _assurance(candidate) + _unmeasured(candidate)
        judgement.measurements = [_score(ours, theirs)]
        return judgement


def _never_right(attempts: list[Attempt]) -> Iterator[Attempt]:
    """Yields the attempts that were wrong, as were all the tries that they confirm."""
    wrong_so_far = False
    for attempt in attempts:
        wrong_so_far = not attempt.right and (wrong_so_far or attempt.number == 1)
        if wrong_so_far:
            yield attempt


def _first_tries(attempts: list[Attempt]) -> dict[str, float]:
    """Returns each probe's share of right answers, at the first try that measured anything."""
    by_probe, counted = defaultdict(list), False
    for attempt in attempts:
        if attempt.number == 1:
            counted = False
        if not counted and (attempt.questions or not attempt.right):
            by_probe[attempt.probe].append(attempt.right)
            counted = True
    return {name: sum(rights) / len(rights) for name, rights in by_probe.items()}


def _assurance(attempts: list[Attempt]) -> str:
    replies = sum(attempt.usage.replies for attempt in attempts)
    if not replies or any(attempt.faults for attempt in attempts):
        return ""
    rate = f"a fault rate above {100 * rate_ruled_out(replies):.2g}%"
    return f"; {replies} clean replies rule out {rate}"


def _unmeasured(attempts: list[Attempt]) -> str:
    """Names the probes whose replies never came to what they are about."""
    missed = {each.probe for each in attempts} - {each.probe for each in attempts if each.questions}
    if not missed:
        return ""
    return f"; not measured: {', '.join(map(repr, sorted(missed)))}"


def _score(ours: dict[str, float], theirs: dict[str, float]) -> Measurement:
    shared = [theirs[name] for name in ours if name in theirs]
    return Measurement(
        name="right answers",
        unit="%",
        better="higher",
        baseline=100 * sum(shared) / len(shared) if shared else None,
        candidate=100 * sum(ours.values()) / len(ours),
    )
