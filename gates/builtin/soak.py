"""Does the engine stay sound, level and as fast through minutes of agents' work?"""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from itertools import count, product
from statistics import median
from typing import Literal

from pydantic import Field

from gates.common.units import Ratio, Timeout, duration
from gates.counts.tally import REGULAR_TRIES
from gates.gate import Gate
from gates.pace import Pace, Span
from gates.probes.dialogues import DIALOGUES
from gates.probes.probe import Asker, Probe
from gates.results import Judgement, Measurement, Sample, question
from gates.settings import Ceiling, Floor
from gates.target import Target
from gates.timing.disturbances import (
    USUAL_CONTENTION,
    SampleContention,
    contended,
    disturbance,
    disturbed,
)
from gates.timing.streams import generate, task

MIN_ROUNDS = 6
MAX_TOKENS = 4096
_WEAKER = {"wrong_value", "wrong_text", "call_count"}  # other gates judge the answers


class Round(Sample):
    identifiers = Sample.identifiers | {"asked"}

    at: float = 0  # seconds since the soak began
    rate: float | None = None
    memory: float | None = None  # MiB in use on all GPUs
    contention: float | None = None  # while its rate was taken
    asked: list[str] = []  # the dialogues, and "" for the timed reply

    @property
    def questions(self) -> list[str]:
        return self.asked


class Soak(Gate[Round]):
    sample = Round
    timed = True
    compares = False

    gate: Literal["soak"] = "soak"
    duration: Timeout = 300.0
    agents: int = Field(4, ge=1, le=256)
    min_ratio: Floor[Ratio] = Field(
        0.85, description="Of the last third's decode rate to the first's."
    )
    max_memory_growth: Ceiling[float | None] = Field(
        512, ge=0, description="MiB; null without a GPU."
    )
    max_contention: SampleContention = USUAL_CONTENTION

    @property
    def gpu_limits(self) -> list[str]:
        return [] if self.max_memory_growth is None else ["max_memory_growth"]

    def estimate_seconds(self, baseline: list[Round], pace: Pace | None) -> Span:
        return self.duration, self.duration

    async def measure(self, target: Target) -> AsyncGenerator[Round, None]:
        if target.role == "baseline":  # it only has to show which faults it has too
            for _, stream, dialogue in product(range(REGULAR_TRIES), (False, True), DIALOGUES):
                yield await _converse(target, [(dialogue, stream)])
            for _ in range(REGULAR_TRIES):
                alone = await generate(target, [task("prose", 0)], 128)
                yield Round(findings=alone.findings, asked=[""])
            return
        started = time.monotonic()
        for number in count():
            work = [
                (DIALOGUES[(number + agent) % len(DIALOGUES)], bool(agent % 2))
                for agent in range(self.agents)
            ]
            sample, meter = await _converse(target, work), target.contention()
            alone, gpus = await generate(target, [task("prose", 0)], 128), await target.gpus()
            sample.at, sample.contention = time.monotonic() - started, meter()
            sample.memory = sum(gpu.used for gpu in gpus) / 2**20 if gpus else None
            sample.findings += alone.findings
            sample.asked.append("")
            if cause := contended(sample.contention, self.max_contention):
                sample.findings.append(disturbed(cause))
            else:
                sample.rate = alone.rate
            yield sample
            if sample.at >= self.duration and number + 1 >= MIN_ROUNDS:
                return

    def judge(
        self, candidate: list[Round], baseline: list[Round] | None, final: bool
    ) -> Judgement | None:
        if self.max_memory_growth is not None and candidate[-1].memory is None:
            return Judgement(
                status="error", summary="no GPU can be read, which max_memory_growth needs"
            )
        rates = [sample.rate for sample in candidate if sample.rate]
        if not final:
            return None
        if len(rates) < 3 and (cause := disturbance(candidate)):
            return Judgement(status="inconclusive", summary=cause)
        if len(rates) < 3:
            return Judgement(status="error", summary="its replies could not be timed")
        third = len(rates) // 3
        kept = median(rates[-third:]) / median(rates[:third])
        # Caches and graphs fill during the first third, which is not a leak.
        growth = (candidate[-1].memory or 0) - (candidate[third].memory or 0)
        shown = [
            Measurement(
                name="speed kept",
                unit="%",
                better="higher",
                candidate=100 * kept,
                limit=100 * self.min_ratio,
            )
        ]
        if candidate[-1].memory is not None:
            shown.append(
                Measurement(
                    name="memory growth",
                    unit="MiB",
                    better="lower",
                    candidate=growth,
                    limit=self.max_memory_growth,
                )
            )
        judgement = Judgement(
            status="failed", summary=f"slowed to {kept:.0%} of its first rate", measurements=shown
        )
        if self.max_memory_growth is not None and growth > self.max_memory_growth:
            judgement.summary = f"its GPU memory grew by {growth:,.0f} MiB"
        elif kept >= self.min_ratio:
            replies = sum(sample.usage.replies for sample in candidate)
            judgement.status = "passed"
            judgement.summary = (
                f"{replies:,} replies in {duration(candidate[-1].at)}, with no error"
            )
        return judgement


async def _converse(target: Target, work: Sequence[tuple[Probe, bool]]) -> Round:
    """Holds these dialogues at once, each streamed or not."""
    askers = [(probe, Asker(target, stream, MAX_TOKENS, _WEAKER)) for probe, stream in work]
    await asyncio.gather(*(probe.ask(ask) for probe, ask in askers))
    return Round(
        findings=[finding for probe, ask in askers for finding in ask.findings(probe.name)],
        asked=[question(probe.name, ask.stream) for probe, ask in askers if not ask.missed],
    )
