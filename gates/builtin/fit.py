"""Does the engine boot in time, stay up, and have enough context and memory?"""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated, Literal

from pydantic import Field

from gates.common.digests import digest
from gates.common.prose import prose
from gates.common.units import Ratio, Timeout, Tokens, duration
from gates.gate import Gate
from gates.pace import Pace, Span
from gates.probes.conversation import USUAL_DEPTH
from gates.results import Finding, GateResult, Judgement, Measurement, Sample, Status
from gates.settings import Ceiling, Floor, Leniency, Role, is_higher
from gates.target import Boot, GpuState, Target, user
from gates.timing.disturbances import USUAL_CONTENTION, Contention, contended

FULL = 0.95
LONG_PROMPT = USUAL_DEPTH  # tokens that are asked for even if no client is known to send so many
SHORT_PROMPT = 4096  # too short to strain anything
SPARE = 1.02  # our prose is sized from a sample, and must not come out short
POLL_SECONDS = 0.1
MIB = 2**20
MIXED_TEXT = "def größe(x):\n    return x * 1024  # 東京の天気 🚀"  # tells tokenizers apart
START_UP = "start-up"
COLD = "it compiled afresh, which takes longer and leaves vLLM less KV cache"


class FitSample(Sample):
    boot_seconds: float | None = None
    problem: str | None = None
    context: int | None = None
    kv_tokens: int | None = None
    offloads: bool = False
    gpus: list[GpuState] = []  # at their fullest while this was taken
    contention: float | None = None  # while it started
    asked: int | None = None  # the length of the long prompt, in tokens, if one was sent
    longest_prompt: int | None = None  # as the engine counted it, if it survived
    served: int = 0  # the longest prompt that the lane is known to have served
    elsewhere: bool = False  # it had other cards than the lane's, or only a share of them
    cold: bool = False  # it compiled its graphs as it started, and had none cached
    is_second_start: bool = False
    lacked_kv: bool = False  # that is why it did not start
    tokenizer: str | None = Field(None, exclude_if=lambda tokenizer: tokenizer is None)  # a digest

    @property
    def survived(self) -> bool:
        return not self.problem


def _is_more_context(old: int | None, new: int | None) -> bool:
    """Tells whether it was raised. None is the baseline's, which may be more or less."""
    return old is not None and is_higher(old, new)


def _is_longer_prompt(old: bool | None, new: bool | None) -> bool:
    shortest_first = [False, None, True]
    return shortest_first.index(new) > shortest_first.index(old)


class Fit(Gate[FitSample]):
    sample = FitSample
    checks_liveness = True
    goes_deep = True
    reusable = False  # each start is judged by itself

    gate: Literal["fit"] = "fit"
    min_context: Annotated[Tokens | None, Role("judging", _is_more_context)] = Field(
        None, description="The baseline's, when not set."
    )
    max_startup: Ceiling[Timeout | None] = None
    max_startup_ratio: Ceiling[Ratio | None] = None
    min_kv_tokens: Floor[Tokens | None] = None
    min_kv_ratio: Floor[Ratio | None] = None
    min_free_memory: Floor[float | None] = Field(
        None, ge=0, description="MiB on each GPU, at the peak."
    )
    allow_offload: Leniency[bool] = Field(
        False, description="It is allowed anyway if the baseline does it."
    )
    full_context: Annotated[bool | None, Role("amount", _is_longer_prompt)] = Field(
        None,
        description="True sends a prompt that nearly fills the context, and false no long prompt. "
        "When not set, it is as long as the baseline is known to serve.",
    )
    max_contention: Contention = USUAL_CONTENTION

    @property
    def gpu_limits(self) -> list[str]:
        return [] if self.min_free_memory is None else ["min_free_memory"]

    def untested(self, baseline: list[FitSample]) -> str | None:
        context = baseline[0].context
        if self.min_context and context and self.min_context < context:
            return (
                f"min_context lets {self.min_context:,} tokens pass, where clients have {context:,}"
            )
        return None

    def left_out(self, candidate: list[FitSample], baseline: list[FitSample] | None) -> str | None:
        if any(each.asked or each.longest_prompt for each in candidate):  # 0.1.0 stored no `asked`
            return None
        if self.full_context:
            return "the prompt that fills its context was not sent"
        if self.full_context is None and any(each.served for each in baseline or []):
            return "its long prompt was not sent"
        return None

    def wants_second_start(self, candidate: list[FitSample], result: GateResult) -> bool:
        now = candidate[-1]
        return result.status == "inconclusive" and now.cold and not now.is_second_start

    def needs_long_prompt(self, baseline: list[FitSample], target: Target) -> bool:
        return target.may_strain and self._is_unproven(baseline[0].context, baseline[0].served)

    def has_yet_to_strain(self, pace: Pace) -> bool:
        return self._is_unproven(pace.context, pace.longest_served)

    def _is_unproven(self, context: int | None, served: int) -> bool:
        """Tells whether the baseline has yet to show that it survives the usual long prompt."""
        return self.full_context is None and served < _within(LONG_PROMPT, context or 1)

    def estimate_seconds(self, baseline: list[FitSample], pace: Pace | None) -> Span | None:
        """Estimates its long prompt. The starts are counted apart."""
        if self.full_context is False:
            return 0, 0
        if not pace:
            return None
        tokens = _within(pace.context or 0, pace.context)
        if self.full_context is None:
            tokens = _within(max(pace.longest_served, LONG_PROMPT), pace.context)
        return tokens / pace.prefill, tokens / pace.prefill

    def longest_prompt(self, samples: list[FitSample]) -> int:
        return max(each.served for each in samples)

    async def measure(self, target: Target) -> AsyncGenerator[FitSample, None]:
        tokens = self._prompt_length(target) if target.may_strain else 0
        yield (sample := await self._take(target, tokens))
        # A baseline that refuses the prompt and lives may still set the bar at a shorter one.
        while sample.problem and target.role == "baseline":
            tokens //= 2
            if tokens <= max(sample.served, SHORT_PROMPT) or not await target.endpoint.healthy():
                return
            yield (sample := await self._take(target, tokens))

    async def _take(self, target: Target, tokens: int) -> FitSample:
        sample = FitSample(
            context=target.context, gpus=await target.gpus(), served=target.longest_served
        )
        read = target.observed.longest_prompt  # under a session, which shares its prefill
        if tokens and read >= FULL * tokens and self.min_free_memory is None:
            sample.asked, sample.longest_prompt = tokens, read
            sample.served = max(sample.served, tokens)
        elif tokens:
            await _strain(target, tokens, sample)
        boot = await target.boot() if target.boot else Boot()
        profile = target.endpoint.profile
        cause = profile.explain(boot.log) if boot.problem or sample.problem else None
        died = boot.problem and " ".join(filter(None, [boot.problem, target.observed.failed_under]))
        sample.problem = ": ".join(filter(None, [died or sample.problem, cause])) or None
        if not sample.problem and (ids := await target.endpoint.tokenize(target.model, MIXED_TEXT)):
            sample.tokenizer = digest(ids)[:16]
        sample.boot_seconds, sample.offloads = boot.seconds, boot.offloads
        sample.contention, sample.elsewhere = boot.contention, boot.elsewhere
        sample.cold, sample.is_second_start = profile.compiled_afresh(boot.log), boot.is_second
        sample.lacked_kv = bool(boot.problem) and profile.ran_out_of_kv(boot.log)
        logged = profile.kv_tokens(boot.log)
        counted = None if boot.problem or logged else (await target.endpoint.metrics()).kv_tokens
        sample.kv_tokens = int(logged or counted or 0) or None
        return sample

    def _prompt_length(self, target: Target) -> int:
        if target.role == "baseline":
            if not self._is_unproven(target.context, target.longest_served):
                return 0
            return _within(LONG_PROMPT, target.context)
        if self.full_context is None:
            served = [each.served for each in target.baseline if isinstance(each, FitSample)]
            return _within(max(served, default=0), target.context)
        return _within(target.context or 0, target.context) if self.full_context else 0

    def judge(
        self, candidate: list[FitSample], baseline: list[FitSample] | None, final: bool
    ) -> Judgement:
        now, before = candidate[-1], baseline[0] if baseline else FitSample()
        strained = next((each for each in reversed(candidate) if each.asked), now)
        rows = [*self._rows(now, before), *self._memory(candidate[0], strained, before)]
        facts = [
            f"ready in {duration(now.boot_seconds)}" if now.boot_seconds else "serving",
            f"{now.context:,} tokens of context" if now.context else "",
            _shown(strained, baseline or []),
            "" if now.gpus else "no GPU reading",
            "but not on cards like the lane's" if now.elsewhere else "",
        ]
        passed: tuple[Status, str] = ("passed", ", ".join(filter(None, facts)))
        problems = sorted(self._problems(now, before, rows), key=lambda each: each[0] != "failed")
        status, summary = next(iter(problems), passed)
        return Judgement(
            status=status,
            summary=summary,
            measurements=[row for row in rows if row.candidate is not None],
            findings=[Finding(code="engine_failed", message=summary)] if now.problem else [],
        )

    def _rows(self, now: FitSample, before: FitSample) -> Iterator[Measurement]:
        slowest = _bounds(self.max_startup, self.max_startup_ratio, before.boot_seconds)
        smallest = _bounds(self.min_kv_tokens, self.min_kv_ratio, before.kv_tokens)
        yield _row(
            START_UP,
            "s",
            "lower",
            before.boot_seconds,
            now.boot_seconds,
            min(slowest, default=None),
        )
        yield _row(
            "context",
            "tokens",
            "higher",
            before.context,
            now.context,
            self.min_context or before.context,
        )
        yield _row(
            "KV pool",
            "tokens",
            "higher",
            before.kv_tokens,
            now.kv_tokens,
            max(smallest, default=None),
        )

    def _memory(self, idle: FitSample, peak: FitSample, before: FitSample) -> Iterator[Measurement]:
        for at, (calm, busy) in enumerate(zip(idle.gpus, peak.gpus, strict=False)):
            theirs = before.gpus[at].used / MIB if at < len(before.gpus) else None
            most = max(calm.used, busy.used)
            yield _row(f"GPU {at} used, idle", "MiB", "lower", theirs, calm.used / MIB)
            yield _row(
                f"GPU {at} free, idle", "MiB", "higher", None, (calm.total - calm.used) / MIB
            )
            yield _row(f"GPU {at} used, peak", "MiB", "lower", None, most / MIB)
            yield _row(
                f"GPU {at} free, peak",
                "MiB",
                "higher",
                None,
                (busy.total - most) / MIB,
                self.min_free_memory,
            )

    def _problems(
        self, now: FitSample, before: FitSample, rows: list[Measurement]
    ) -> Iterator[tuple[Status, str]]:
        if now.problem and now.elsewhere:
            yield "inconclusive", f"the engine {now.problem}; the spare's cards may be the cause"
            return
        if now.problem and now.lacked_kv and now.cold:
            # It would be promoted in a new container too, so a second cold start is how it starts.
            status: Status = "failed" if now.is_second_start else "inconclusive"
            yield status, f"the engine {now.problem}; {_cold(now)}"
            return
        if now.problem:
            yield "failed", f"the engine {now.problem}"
        if now.offloads and not (self.allow_offload or before.offloads):
            yield "failed", "it offloads weights to the CPU; set allow_offload if that is meant"
        for row in rows:
            if row.limit is None:
                continue
            if row.candidate is None:
                yield "error", f"the engine does not report its {row.name}, which has a limit"
            elif row.candidate < row.limit if row.better == "higher" else row.candidate > row.limit:
                yield self._beyond_limit(row, now, before)
        if self.min_free_memory is not None and not now.gpus:
            yield "error", "no GPU can be read, which min_free_memory needs"
        if self.min_kv_ratio and not before.kv_tokens:
            yield "error", "the baseline's KV pool is not known, which min_kv_ratio needs"
        if self.max_startup_ratio and not before.boot_seconds:
            yield (
                "inconclusive",
                "the baseline's start-up is known only after a restore",
            )

    def _beyond_limit(
        self, row: Measurement, now: FitSample, before: FitSample
    ) -> tuple[Status, str]:
        bound = "at least" if row.better == "higher" else "at most"
        problem = (
            f"{row.name}: {row.candidate:,.0f} {row.unit}, "
            f"where it must be {bound} {row.limit:,.0f}"
        )
        if now.elsewhere and row.name != "context":
            return "inconclusive", f"{problem}; the spare's cards may be the cause"
        if row.name == START_UP and (cause := contended(now.contention, self.max_contention)):
            return "inconclusive", f"{problem}; {cause}"
        if now.cold and not before.cold and (row.name != "context" or _fills_its_pool(now)):
            return "inconclusive", f"{problem}; {_cold(now)}"
        return "failed", problem


def _cold(now: FitSample) -> str:
    if now.is_second_start:
        return f"{COLD}, at both starts; mount a folder at ~/.cache/vllm to keep what it compiles"
    return COLD


def _fills_its_pool(now: FitSample) -> bool:
    """Tells whether its context may have been cut to its KV cache, as `--max-model-len -1` does."""
    return bool(now.context and now.kv_tokens and now.kv_tokens < 1.1 * now.context)


def _within(tokens: int, context: int | None) -> int:
    """Shortens a prompt's length to what a context has room for."""
    return max(min(tokens, int(context * FULL) - 128), 0) if context else tokens


def _shown(now: FitSample, baseline: list[FitSample]) -> str:
    """Says how much of its context the engine was seen to fill."""
    facts = []
    if now.longest_prompt:
        share = f" ({now.longest_prompt / now.context:.0%} of that)" if now.context else ""
        facts.append(f"survived a prompt of {now.longest_prompt:,}{share}")
    if failed := [each.asked for each in baseline if each.asked and not each.longest_prompt]:
        facts.append(f"not asked for {min(failed):,}, which the baseline itself fails on")
    return ", ".join(facts)


def _bounds(absolute: float | None, ratio: float | None, baseline: float | None) -> list[float]:
    return [bound for bound in (absolute, ratio and baseline and ratio * baseline) if bound]


def _row(
    name: str,
    unit: str,
    better: Literal["higher", "lower"],
    baseline: float | None,
    candidate: float | None,
    limit: float | None = None,
) -> Measurement:
    return Measurement(
        name=name, unit=unit, better=better, baseline=baseline, candidate=candidate, limit=limit
    )


async def _strain(target: Target, tokens: int, sample: FitSample) -> None:
    """Sends one long prompt. A clean boot proves little, since memory peaks only now."""
    size = await target.characters(_within(int(tokens * SPARE), target.context))
    text, sample.asked = prose(size, "full context"), tokens
    body = {"messages": [user(f"{text}\n\nSay OK.")], "max_tokens": 8}
    asking = asyncio.create_task(target.chat(body, ignore={"truncated", "server_error"}))
    try:
        while not asking.done():
            await asyncio.wait([asking], timeout=POLL_SECONDS)
            readings = zip(sample.gpus, await target.gpus(), strict=False)
            sample.gpus = [max(pair, key=lambda gpu: gpu.used) for pair in readings]
    finally:
        asking.cancel()
    reply = asking.result().reply
    if not reply.error:
        sample.longest_prompt = reply.prompt_tokens or tokens
        sample.served = max(sample.served, tokens)
    elif tokens == _within(tokens + 1, target.context):
        sample.problem = f"failed on a prompt that nearly fills its context ({reply.error})"
    else:
        sample.problem = f"failed on a prompt of {tokens:,} tokens ({reply.error})"
