"""What gates with fixed questions share: asking a probe, and naming what was wrong."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from gates.common.errors import suggest
from gates.common.units import Tokens, count
from gates.counts.failures import Allowance, Criterion, Failure
from gates.gate import WAIVABLE, ItemGate
from gates.pace import Pace
from gates.probes.probe import Asker, Probe
from gates.probes.single import ONE_CALL
from gates.results import Finding, Judgement, Measurement, Sample, question
from gates.settings import Effort, Role
from gates.stats.counts import rate_ruled_out
from gates.target import Target

WRONG = Criterion("wrong answers", item_rise=0.9, total_rise=0.07, assumed=0.1)
LACKING = Criterion("faults of the engine", item_rise=0.9, rank=1)
LANDING_TRIES = 2  # at a probe whose replies do not come to what it is about
ESSENTIAL = {question(ONE_CALL.name, stream) for stream in (False, True)}

# More of them make a wrong answer harder to confirm, and fewer make a right one easier to miss.
Tries = Annotated[int, Role("amount")]


class Attempt(Sample):
    probe: str
    mistake: str | None = None
    thought_too_long: bool = False
    surplus: bool = False  # it made more calls than were asked for
    missed: bool = False  # it never came to what the probe is about
    lacks: dict[str, str] = Field({}, exclude_if=lambda lacks: not lacks)
    prompt_tokens: int = Field(0, exclude_if=lambda tokens: not tokens)  # of its longest prompt
    overflowed: bool = Field(False, exclude=True)  # a prompt was refused as too long

    @property
    def was_refused(self) -> bool:
        return any(finding.code == "unsupported" for finding in self.findings)

    @property
    def right(self) -> bool:
        return not (self.mistake or self.thought_too_long)

    @property
    def questions(self) -> list[str]:
        return [] if self.missed and not self.faults else [self.probe]

    @property
    def asked_items(self) -> list[str]:
        return [self.probe]

    @property
    def is_worth_pooling(self) -> bool:
        return bool(self.faults) or not self.thought_too_long

    def is_fault(self, finding: Finding) -> bool:
        """Counts a call that nobody asked for as a fault too, since it has side effects."""
        return super().is_fault(finding) or (self.surplus and finding.code == "call_count")


class ProbeGate(ItemGate[Attempt]):
    sample = Attempt
    version = 2
    ignored: ClassVar[frozenset[str]] = frozenset()
    modes: ClassVar[tuple[bool, ...]] = (False, True)  # whether streamed
    quick: ClassVar[bool] = False  # one pass is short enough for a lane's default check

    repeats: Effort[int] = Field(1, ge=1, le=1000)
    max_tokens: Tokens = 4096
    tries: Tries = Field(18, ge=2, le=20, description="At most, of a probe that looks worse.")
    baseline_tries: Tries = Field(3, ge=1, le=20, description="Of each probe, before the trial.")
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

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.repeats, self.baseline_tries, self.tries)

    def items(self, target: Target) -> list[str]:
        return list(self._questions)

    async def ask(self, target: Target, item: str) -> Attempt:
        probe, stream = self._questions[item]
        for _ in range(LANDING_TRIES):
            attempt = await self.attempt(target, probe, stream)
            if attempt.questions or not attempt.right:
                break
        return attempt

    @property
    def _questions(self) -> dict[str, tuple[Probe, bool]]:
        chosen = [probe for probe in self.probes() if probe.name not in self.skip]
        return {question(p.name, stream): (p, stream) for p, stream in product(chosen, self.modes)}

    async def attempt(self, target: Target, probe: Probe, stream: bool) -> Attempt:
        return await attempt_at(probe, target, stream, self.max_tokens, self.ignored)

    def for_check(self) -> Self | None:
        return self.model_copy(update={"repeats": 1}) if self.quick else None

    def usual_seconds(self, pace: Pace) -> float:
        return sum(pace.seconds(p.replies, p.prompt_tokens) for p, _ in self._questions.values())

    def failures(self, sample: Attempt) -> Iterator[Failure]:
        for lack, message in sample.lacks.items():
            where = f"probe '{sample.probe}'"
            yield Failure(LACKING, sample.probe, message, where, kind=lack, certain=True)
        if not sample.right:
            yield Failure(
                WRONG,
                sample.probe,
                sample.mistake
                or f"a reply was cut off in its reasoning, at {self.max_tokens} tokens",
                f"probe '{sample.probe}'",
                cut=not sample.mistake,
                needs_baseline=sample.probe not in ESSENTIAL,
            )

    def unusable(self, baseline: list[Attempt]) -> str | None:
        if all(attempt.thought_too_long for attempt in baseline):
            return "every reply is cut off in its reasoning; raise max_tokens"
        return None

    def untested(self, baseline: list[Attempt]) -> str | None:
        shares = _right_shares(baseline)
        if not (never := [name for name, share in shares.items() if not share]):
            return None
        return (
            f"the baseline always fails {len(never)} of {count(len(shares), 'probe')}, such as "
            f"'{never[0]}', so only protocol faults count there"
        )

    def shows_broken_lane(self, samples: list[Attempt]) -> bool:
        rights = [each.right for each in samples if each.probe in ESSENTIAL]
        return bool(rights) and not any(rights)

    def judge(
        self, candidate: list[Attempt], baseline: list[Attempt] | None, final: bool
    ) -> Judgement:
        ours, theirs = _right_shares(candidate), _right_shares(baseline or [])
        if not ours:
            return Judgement(status="inconclusive", summary="no probe could be measured")
        score = f"{round(sum(ours.values()), 1):g} of {len(ours)} probes right"
        shared = [theirs[name] for name in ours if name in theirs]
        if sum(shared) < len(shared):
            score += f", against the baseline's {round(sum(shared), 1):g} of {len(shared)}"
        right_answers = Measurement(
            name="right answers",
            unit="%",
            better="higher",
            baseline=100 * fmean(shared) if shared else None,
            candidate=100 * fmean(ours.values()),
        )
        summary = score + _assurance(candidate) + _unmeasured(candidate)
        return Judgement(status="passed", summary=summary, measurements=[right_answers])


async def attempt_at(
    probe: Probe, target: Target, stream: bool, max_tokens: int, ignored: Collection[str] = ()
) -> Attempt:
    await probe.ask(ask := Asker(target, stream, max_tokens, ignored))
    attempt = Attempt(probe=question(probe.name, stream), findings=ask.findings(probe.name))
    attempt.missed, attempt.lacks = ask.missed, ask.lacks
    for exchange in ask.exchanges:
        for finding in exchange.findings:
            if finding.code == "truncated" and not exchange.ran_on and target.reasons:
                attempt.thought_too_long = True
            elif finding.code == "truncated" and not exchange.ran_on:
                budget = exchange.request[exchange.dialect.budget]
                attempt.mistake = attempt.mistake or f"had not finished after {budget} tokens"
            elif finding.code not in WAIVABLE:
                attempt.mistake = attempt.mistake or finding.message
        asked, made = len(probe.calls or ()), len(exchange.reply.calls)
        attempt.surplus |= exchange.has("call_count") and made > asked > 0
        attempt.overflowed |= exchange.reply.overflowed
        attempt.prompt_tokens = max(attempt.prompt_tokens, exchange.reply.prompt_tokens or 0)
    return attempt


def _right_shares(attempts: list[Attempt]) -> dict[str, float]:
    """Returns each probe's share of right answers, without the extra tries after a failure."""
    by_probe = defaultdict(list)
    for attempt in attempts:
        if not attempt.confirming and (attempt.questions or not attempt.right):
            by_probe[attempt.probe].append(attempt.right)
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
