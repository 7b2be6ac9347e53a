"""Does the engine compute what the baseline does, and the same from its cache as afresh?"""

from collections.abc import AsyncGenerator, Sequence
from statistics import median
from typing import Annotated, Literal, Self

from pydantic import Field

from gates.builtin.drift.adapters import judge_adapter
from gates.builtin.drift.comparison import UNIT, Distance, distances, worst_positions
from gates.builtin.drift.continuations import TOKENS
from gates.builtin.drift.measuring import (
    CACHED_PAIRS,
    CACHED_TOKENS,
    take_logprobs,
    with_deep_prompts,
)
from gates.builtin.drift.prompts import DEEP_PROMPTS, short_prompts
from gates.builtin.drift.sample import Logprobs, far_from
from gates.common.units import Tokens
from gates.gate import Gate
from gates.pace import Pace, Span
from gates.probes.agent_turns import caches
from gates.probes.conversation import opening_depth, repeatable_depth
from gates.results import Judgement, Measurement, Sample, Status
from gates.settings import Role, is_higher
from gates.target import Target

GOOD_QUANTIZATIONS = "published figures for good quantizations of a 27B model are 0.02 to 0.06"
CACHE_BLOCK = 1600  # for the estimate. A hybrid model reads up to a block again
_WORST_FIRST = ("failed", "inconclusive", "passed", "skipped")


class Drift(Gate[Logprobs]):
    sample = Logprobs
    may_abstain = True
    goes_deep = True
    reusable = False  # some templates put the date into every prompt

    gate: Literal["drift"] = "drift"
    against_baseline: Annotated[bool, Role("amount", is_higher)] = Field(
        True, description="False leaves only the check of cached against fresh."
    )
    depth: Tokens | None = Field(None, description="The session's depth up to 50k, when not set.")

    async def prepare(self, target: Target) -> Self:
        """Stays at the opening without a prefix cache, since each prompt is then read whole."""
        if self.depth or not self.against_baseline or await caches(target) is not False:
            return self
        return self.model_copy(update={"depth": opening_depth(target)})

    def for_check(self) -> Self:
        return self.model_copy(update={"against_baseline": False})

    async def measure(self, target: Target) -> AsyncGenerator[Logprobs, None]:
        theirs, depth, context = _deepest(target.baseline), 0, target.context
        if self.against_baseline and target.role == "baseline":
            depth = repeatable_depth(target, self.depth)
        elif self.against_baseline and theirs:
            depth, context = (
                theirs.depth,
                min(filter(None, [context, theirs.context]), default=None),
            )
        known = theirs if target.role == "baseline" else None  # it is only taken deeper now
        sample = known or await take_logprobs(target, context)
        if depth and not (sample.flaw or sample.broke):
            sample = await with_deep_prompts(target, sample, depth)
        yield sample

    def needs_long_prompt(self, baseline: list[Logprobs], target: Target) -> bool:
        reached = max(each.depth for each in baseline)
        return 0 < reached < repeatable_depth(target, self.depth)

    def shows_broken_lane(self, samples: list[Logprobs]) -> bool:
        return any(each.has_corrupt_cache for each in samples)

    def untested(self, baseline: list[Logprobs]) -> str | None:
        if self.shows_broken_lane(baseline):
            return "the baseline's own cached replies differ from fresh ones, so a candidate's may"
        return None

    def estimate_seconds(self, baseline: list[Logprobs], pace: Pace | None) -> Span | None:
        """Leaves out the reading of the whole conversation, for which `fit` allows."""
        if not pace:
            return None
        deep = DEEP_PROMPTS * self.against_baseline
        written = TOKENS * (1.5 * len(short_prompts()) + 2 * CACHED_PAIRS + deep)
        read = CACHED_PAIRS * CACHED_TOKENS / pace.prefill
        again = (deep + CACHED_PAIRS) * CACHE_BLOCK / pace.prefill
        return read + written / pace.decode / pace.at_once, read + again + written / pace.decode

    def judge(
        self, candidate: list[Logprobs], baseline: list[Logprobs] | None, final: bool
    ) -> Judgement:
        ours, theirs = candidate[-1], _deepest(baseline or [])
        if ours.flaw:
            return Judgement(status="skipped", summary=f"decides nothing: the engine {ours.flaw}")
        halves = [_judge_cache(ours, self.shows_broken_lane(baseline or []))]
        if theirs and self.against_baseline:
            halves.insert(0, _judge_distance(ours, theirs))
        if theirs:
            known = [name for name, answers in theirs.adapters.items() if answers]
            halves[-1:-1] = [judge_adapter(name, ours, theirs) for name in known]
        # A corrupt cache spoils the deep prompts too, so it is the cause to name.
        worst = min(reversed(halves), key=lambda each: _WORST_FIRST.index(each.status))
        named = halves if worst.status in ("passed", "skipped") else [worst]
        return Judgement(
            status=worst.status,
            summary="; ".join(each.summary for each in named),
            measurements=[row for each in halves for row in each.measurements],
            findings=[finding for each in halves for finding in each.findings],
        )

    def shows_same_model(self, candidate: list[Logprobs], baseline: list[Logprobs]) -> bool:
        theirs = _deepest(baseline)
        return bool(self.against_baseline and theirs and _is_same_model(candidate[-1], theirs))


def _deepest(samples: Sequence[Sample]) -> Logprobs | None:
    own = [each for each in samples if isinstance(each, Logprobs)]
    return max(own, key=lambda each: (not each.broke, each.depth), default=None)


def _is_same_model(ours: Logprobs, theirs: Logprobs) -> bool:
    changes = ours.changes
    if not changes or changes.numerical or changes.behavioural or ours.flaw:
        return False
    return not _why_incomparable(ours, theirs) and all(
        each.is_at_floor for each in distances(ours, theirs)
    )


def _judge_distance(ours: Logprobs, theirs: Logprobs) -> Judgement:
    if cause := _why_incomparable(ours, theirs):
        return Judgement(status="skipped", summary=f"not compared, since {cause}")
    found = [each for each in distances(ours, theirs) if each.gaps]
    changes = ours.changes
    decides = bool(changes and not changes.numerical)
    far = [each for each in found if decides and each.is_far]
    if far:
        summary = (
            f"this engine computes something else: it drifts by {_figures(far)}, where the "
            f"baseline's own floor is {far[0].floor:.4f}, and its recipe changes nothing numerical"
        )
    elif _is_same_model(ours, theirs):
        summary = f"the same model, within {_figures(found)}"
    else:
        only = "" if len(found) > 1 else " (the others could not be compared)"
        summary = f"drifts by {_figures(found)}{only}{_explanation(ours, theirs, found)}"
    status: Status = "failed" if far else "passed"
    if theirs.deep and not (ours.deep or far):
        status, summary = "inconclusive", f"it gave no logprobs at {theirs.depth:,} tokens"
    is_near = all(each.is_near for each in found)
    return Judgement(
        status=status,
        summary=summary,
        measurements=[each.measurement(decides) for each in found],
        findings=[] if is_near else worst_positions(far or found, bool(far)),
    )


def _why_incomparable(ours: Logprobs, theirs: Logprobs) -> str | None:
    if theirs.flaw:
        return f"the baseline {theirs.flaw}"
    if not any(each.gaps for each in distances(ours, theirs)):
        return "its tokenizer or its template differs"
    if any(
        ours.short[n].spells_otherwise(theirs.short[n]) for n in ours.short.keys() & theirs.short
    ):
        return "the two engines spell the same tokens differently"
    return "the baseline's own floor could not be measured" if theirs.short_floor is None else None


def _explanation(ours: Logprobs, theirs: Logprobs, found: list[Distance]) -> str:
    """Says why a drift that does not reject it does not make it the same model either."""
    if not (changes := ours.changes):
        return f"; {GOOD_QUANTIZATIONS}"
    if changes.numerical:
        return f", and may differ in {', '.join(changes.numerical)}; {GOOD_QUANTIZATIONS}"
    if changes.behavioural:
        return f", and may differ in {', '.join(changes.behavioural)}"
    if any(each.renders_otherwise for each in distances(ours, theirs)):
        return ", and some prompts are rendered otherwise"
    compared, asked = sum(len(each.gaps) for each in found), len(theirs.short) + len(theirs.deep)
    if compared < asked:
        return f", but only {compared} of {asked} prompts could be compared"
    return ", which does not show it to be the same model"


def _judge_cache(ours: Logprobs, baseline_has_it: bool) -> Judgement:
    floor = ours.short_floor
    if floor is None or not ours.cached:
        cause = "its own floor could not be measured" if ours.cached else "no prompt hit its cache"
        return Judgement(status="skipped", summary=f"cached replies not checked, since {cause}")
    gap = median(ours.wide_gaps if ours.has_corrupt_cache else ours.cached)
    row = Measurement(
        name="cached against fresh",
        unit=UNIT,
        better="lower",
        candidate=round(gap, 4),
        limit=round(far_from(floor), 4),
    )
    judgement = Judgement(status="passed", summary="", measurements=[row])
    judgement.summary = f"cached replies lie {gap:.4f} from fresh ones"
    if ours.has_corrupt_cache and baseline_has_it:
        judgement.summary += ", a fault that the baseline has too"
    elif ours.has_corrupt_cache:
        judgement.status = "failed"
        judgement.summary = (
            f"its prefix cache corrupts replies: {len(ours.wide_gaps)} of {len(ours.cached)} "
            f"{judgement.summary}, where its own floor is {floor:.4f}"
        )
    return judgement


def _figures(found: list[Distance]) -> str:
    return " and ".join(f"{each.mean:.4f} {each.where}" for each in found)
