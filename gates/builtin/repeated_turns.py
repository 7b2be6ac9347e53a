"""Do an agent's turns on a deep, cached conversation go nearly as fast as on the baseline?"""

import secrets
from collections.abc import Sequence
from statistics import fmean
from typing import Literal, Self

from pydantic import Field

from gates.client.dialects.base import Dialect
from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS
from gates.common.units import Timeout, Tokens, figure
from gates.gate import WAIVABLE
from gates.probes.agent_turns import cached_tokens, caches
from gates.probes.conversation import code, conversation, opening_depth, repeatable_depth
from gates.results import GateResult, Judgement, Sample
from gates.settings import Ceiling, Floor
from gates.target import Target
from gates.timing.gate import RatioLimit, TimedGate
from gates.timing.readings import Measure, Reading
from gates.timing.streams import Stream, generate, task

WHOLE = "repeated turns"
# The turns of a round add one of a hybrid model's cache blocks between them, so that it matters
# little where the conversation ends within a block.
ADDED_TOKENS = 1600
REPLY_TOKENS = 48
_OF_A_CUT_CALL = WAIVABLE - {"degenerate"}


class DeepReading(Reading):
    depth: int = 0


class RepeatedTurns(TimedGate):
    sample = DeepReading
    version = 4
    goes_deep = True

    gate: Literal["repeated_turns"] = "repeated_turns"
    max_ratio: Ceiling[RatioLimit] = 1.25
    max_time: Ceiling[Timeout | None] = None
    max_first_token_ratio: Ceiling[RatioLimit] = 2
    min_decode_ratio: Floor[RatioLimit] = 0.75
    min_hit_ratio: Floor[RatioLimit] = 0.5
    prefix: Tokens | None = Field(None, description="The session's depth up to 50k, when not set.")
    turns: int = Field(4, ge=2, le=50)

    def measures(self) -> list[Measure]:
        """Lists the causes before their effect, since a summary names the first that fails."""
        found = []
        for api in DIALECTS.values():
            hits, decode, first = _names(api)
            waiting = self.max_first_token_ratio if api is CHAT else None
            found += [
                Measure(hits, "%", "higher", self.min_hit_ratio, optional=True),
                Measure(decode, "tokens/s", "higher", self.min_decode_ratio, optional=True),
                Measure(first, "s", "lower", waiting, optional=True),
            ]
        each = [Measure(f"turn {turn}", "s", "lower") for turn in range(1, self.turns + 1)]
        return [*found, Measure(WHOLE, "s", "lower", self.max_ratio, self.max_time), *each]

    @property
    def tokens_a_round(self) -> int:
        return (self.turns + len(DIALECTS) - 1) * REPLY_TOKENS

    @property
    def read_a_round(self) -> int:
        return ADDED_TOKENS + (len(DIALECTS) - 1) * ADDED_TOKENS // self.turns

    async def take(self, target: Target, number: int) -> Reading:
        """Times new turns on each API. The warm-up has put the conversation into the cache."""
        theirs = _deepest(target.baseline)
        own = (
            repeatable_depth(target, self.prefix) if target.role == "baseline" or not theirs else 0
        )
        reading = DeepReading(depth=max(theirs, own))
        for api in DIALECTS.values():
            before = await target.endpoint.metrics()
            streams = await self._turns(target, api, reading.depth if api is CHAT else 0)
            if api is CHAT or streams[-1].reply.lost:  # a lane need not serve the others
                reading.findings += [finding for each in streams for finding in each.findings]
            if not all(each.first_token for each in streams):
                continue
            hits, decode, first = _names(api)
            reading.values[first] = fmean(each.first_token or 0 for each in streams)
            if rates := [each.rate for each in streams if each.rate]:
                reading.values[decode] = fmean(rates)
            cached = await cached_tokens(target, [each.reply for each in streams], before)
            read = sum(each.reply.prompt_tokens or 0 for each in streams)
            if read and cached is not None and (cached or target.role != "baseline"):
                reading.values[hits] = 100 * cached / read
            if api is CHAT:
                times = {f"turn {at}": _seconds(each) for at, each in enumerate(streams, 1)}
                reading.values |= times | {WHOLE: sum(times.values())}
        return reading

    async def _turns(self, target: Target, api: Dialect, depth: int) -> list[Stream]:
        talk, streams = await conversation(target, depth), []
        tokens = min(ADDED_TOKENS, talk.long_file_tokens * 2 // 3) // self.turns
        messages = []
        for _ in range(self.turns if api is CHAT else 1):
            text = await code(target, tokens, secrets.randbits(32))
            messages.append(task("prose", 0, f"{text}\nUse no tool."))
            request = talk.request(*messages)
            streams.append(
                await generate(
                    target, request.pop("messages"), REPLY_TOKENS, api, _OF_A_CUT_CALL, **request
                )
            )
            if streams[-1].reply.error:
                break
            messages.append({"role": "assistant", "content": "Noted."})
        return streams

    async def prepare(self, target: Target) -> Self:
        """Stays at the opening without a prefix cache, since each turn then reads it all."""
        if self.prefix or await caches(target) is not False:
            return self
        return self.model_copy(update={"prefix": opening_depth(target)})

    def needs_long_prompt(self, baseline: list[Reading], target: Target) -> bool:
        return repeatable_depth(target, self.prefix) > _deepest(baseline)

    def judge(
        self, candidate: list[Reading], baseline: list[Reading] | None, final: bool
    ) -> Judgement | None:
        judgement = super().judge(candidate, baseline and _at_one_depth(baseline), final)
        if judgement and judgement.status == "passed":
            judgement.summary = _in_short(judgement) or judgement.summary
        if judgement and (depth := _deepest(candidate[-1:])):
            judgement.summary += f", in a session of {depth:,} tokens"
        return judgement

    def doubts_baseline(self, result: GateResult, baseline: list[Reading]) -> bool:
        return super().doubts_baseline(result, _at_one_depth(baseline))


def _names(api: Dialect) -> tuple[str, str, str]:
    where = "at depth" if api is CHAT else f"on {api.path}"
    hits = "cache hits" if api is CHAT else f"cache hits {where}"
    return hits, f"decode {where}", f"first token {where}"


def _in_short(passed: Judgement) -> str | None:
    for each in passed.measurements:
        if each.name == WHOLE and each.candidate:
            share = f", {each.ratio:.3f} of the baseline" if each.ratio else ""
            return f"its turns take {figure(each.candidate)} s{share}"
    return None


def _seconds(stream: Stream) -> float:
    """Returns a turn's time as if its reply had used its whole budget."""
    if not (stream.rate and stream.first_token):
        return stream.reply.seconds
    return stream.first_token + REPLY_TOKENS / stream.rate


def _deepest(samples: Sequence[Sample]) -> int:
    readings = [each for each in samples if isinstance(each, DeepReading)]
    return max((each.depth for each in readings if each.values and not each.stale), default=0)


def _at_one_depth(readings: list[Reading]) -> list[Reading]:
    depth = _deepest(readings)
    return [e for e in readings if not (depth and isinstance(e, DeepReading) and e.depth != depth)]
