"""Asks again the live requests whose faulty replies an operator has pinned."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from gates.checks.actions import hazards_in_reply
from gates.client.dialects.known import DIALECTS
from gates.common.errors import InputError
from gates.common.units import Tokens, count
from gates.counts.comparison import Try
from gates.counts.failures import Allowance, Criterion, Failure
from gates.evaluations.asking import THINKING_ROOM
from gates.evaluations.requests import hide_content, to_send_again
from gates.gate import CannotMeasure, ItemGate
from gates.pace import Pace
from gates.results import PROTOCOL_FAULTS, Judgement, Measurement, Sample
from gates.settings import Effort
from gates.target import PinnedCase, Target

REPEATED = Criterion("repeated a pinned fault", item_rise=0.3)
USUAL_DEPTH = 50_000  # for the estimate


class Asked(Sample):
    identifiers = Sample.identifiers | {"case"}

    case: str
    repeated: list[str] = []  # the codes of the pinned faults that it had again
    refused: bool = False
    cut: bool = False  # by its budget, before it had a fault

    @property
    def questions(self) -> list[str]:
        return [self.case]


class Regressions(ItemGate[Asked]):
    sample = Asked
    may_abstain = True

    gate: Literal["regressions"] = "regressions"
    cases: list[str] = Field([], description="The lane's pinned replies. Filled in for you.")
    repeats: Effort[int] = Field(6, ge=1, le=100)
    tries: Effort[int] = Field(24, ge=1, le=200, description="At most, where it looks worse.")
    max_tokens: Tokens = THINKING_ROOM

    @property
    def allowance(self) -> Allowance:
        return Allowance(self.repeats, self.repeats, self.tries)

    async def prepare(self, target: Target) -> Self:
        """Leaves out those that were unpinned while the run waited."""
        kept = [case for case in self.cases if await _recorded(target, case)]
        return self.model_copy(update={"cases": kept})

    def items(self, target: Target) -> Sequence[str]:
        return self.cases

    def first_tries(self, target: Target) -> list[Try]:
        """Asks one case after the other, so that each long history is read once."""
        return sorted(super().first_tries(target))

    def usual_seconds(self, pace: Pace) -> float:
        return len(self.cases) * pace.seconds(1, USUAL_DEPTH / self.repeats)

    async def ask(self, target: Target, item: str) -> Asked:
        if not (case := await _recorded(target, item)):
            raise CannotMeasure(f"the case {item} is no longer pinned; submit again")
        dialect, target = DIALECTS[case.path], replace(target, keep=target.keep_captured)
        body = to_send_again(dialect, case.request, self.max_tokens)
        exchange = await target.chat(body, keep_max_tokens=True, dialect=dialect)
        for hazard in hazards_in_reply(exchange.reply):
            target.flag(exchange, hazard)
        counted = {*case.codes, *PROTOCOL_FAULTS}
        faults = [e for e in exchange.findings if e.severity == "fault" and e.code in counted]
        pinned = [each for each in faults if each.code in case.codes]
        sample = Asked(case=item, repeated=sorted({each.code for each in pinned}))
        sample.refused, sample.cut = bool(exchange.reply.error), exchange.has("truncated")
        for finding in faults:
            if not finding.fatal and (finding in pinned or sample.refused):
                finding.severity = "warning"  # or the rule would count it twice
        sample.findings = faults
        hide_content(sample.findings, exchange.reply.status, f"the pinned case {item}")
        return sample

    def failures(self, sample: Asked) -> Iterator[Failure]:
        case, where = sample.case, f"pinned case {sample.case}"
        if sample.repeated:
            message = f"repeats the fault {', '.join(sample.repeated)}"
            yield Failure(REPEATED, case, message, where)
        elif sample.refused:
            yield Failure(REPEATED, case, "refuses the request", where, "refused")
        elif sample.cut:
            message = "is cut off before its answer"
            yield Failure(REPEATED, case, message, where, "cut", cut=True)

    def unusable(self, baseline: list[Asked]) -> str | None:
        answered = {e.case for e in baseline if e.repeated or not (e.refused or e.cut)}
        for each in baseline:
            if each.case not in answered:
                fate, fix = (
                    ("refused", "") if each.refused else ("cut off", "raise max_tokens, or ")
                )
                return f"the pinned case {each.case} was {fate} at every try; {fix}unpin it"
        return None

    def judge(self, candidate: list[Asked], baseline: list[Asked] | None, final: bool) -> Judgement:
        if not (cases := {each.case for each in candidate}):
            return Judgement(status="skipped", summary="no live reply is pinned")
        if unanswered := self.unusable(candidate):
            return Judgement(status="inconclusive", summary=unanswered)
        repeats = sum(bool(each.repeated) for each in candidate)
        summary = (
            f"{count(len(cases), 'pinned case')}: a fault in {repeats} of {len(candidate)} tries"
        )
        if baseline:
            theirs = sum(bool(each.repeated) for each in baseline)
            summary += f", against {theirs} of the baseline's {len(baseline)}"
        row = Measurement(
            name="pinned faults repeated",
            unit="%",
            better="lower",
            candidate=_percent(candidate),
            baseline=_percent(baseline) if baseline else None,
        )
        return Judgement(status="passed", summary=summary, measurements=[row])


async def _recorded(target: Target, case: str) -> PinnedCase | None:
    try:
        return await asyncio.to_thread(target.pinned_case, case) if target.pinned_case else None
    except InputError as error:
        raise CannotMeasure(str(error).rstrip(".")) from None


def _percent(samples: list[Asked]) -> float:
    return 100 * sum(bool(each.repeated) for each in samples) / len(samples)
