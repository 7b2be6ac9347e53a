"""How often the real probing and judging of faults passes a candidate, on seeded dice.

    python -m benchmarks.faults

It runs the `smoke` policy's gates through the runner. Only the engine is replaced: each reply has
a fault with a set chance.
"""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass

from gates.builtin.duplicate_calls import DuplicateCalls
from gates.builtin.exact_text import ExactText
from gates.builtin.tool_calls import ToolCalls
from gates.judging import GateRun
from gates.policy import Policy
from gates.probes.gate import Attempt
from gates.results import Finding, Usage, question
from gates.runner import measure_all, run_gates
from gates.target import Target
from gates.verdict import decide


@dataclass(frozen=True)
class World:
    baseline: float
    candidate: float
    streamed_only: bool = False
    trials: int = 2000


WORLDS = {
    "Equal at 0.15%": World(0.0015, 0.0015),
    "Equal at 1%": World(0.01, 0.01),
    "Equal at 3%": World(0.03, 0.03),
    "0% and 5%": World(0, 0.05),
    "1% and 10%": World(0.01, 0.1),
    "0% and 2%": World(0, 0.02, trials=300),
    "Equal at 85% of streamed replies": World(0.85, 0.85, streamed_only=True, trials=100),
}


class _Dice:
    """Stands in for a gate's requests to the engine."""

    async def attempt(self, target, probe, stream):
        world, rate, dice = target.client_settings["world"]
        attempt = Attempt.model_construct(
            probe=question(probe.name, stream), findings=[], usage=Usage()
        )
        for turn in range(probe.replies):
            target.usage.replies += 1
            if dice.random() < rate and (stream or not world.streamed_only):
                place = {"probe": probe.name, "streamed": stream, "turn": turn}
                attempt.findings.append(Finding(code="markup_leak", message="", **place))
        return attempt


GATES = [
    type(gate.__name__, (_Dice, gate), {})() for gate in (ExactText, DuplicateCalls, ToolCalls)
]


async def simulate(world: World) -> tuple[dict[str, float], float, float]:
    """Returns the share of each verdict, and the mean replies of the baseline and the candidate."""
    dice, verdicts, replies = random.Random(1), Counter[str](), Counter[str]()
    policy, trials = Policy(gates=GATES), world.trials
    for _ in range(trials):
        baseline, candidate = (
            Target(None, "dice", client_settings={"world": (world, rate, dice)})
            for rate in (world.baseline, world.candidate)
        )
        runs = [GateRun(gate, await measure_all(gate, baseline)) for gate in GATES]
        await run_gates(policy, runs, candidate, report=lambda run: None)
        verdicts[decide(policy, runs).verdict] += 1
        for run in runs:
            replies["baseline"] += sum(sample.usage.replies for sample in run.baseline)
            replies["candidate"] += sum(sample.usage.replies for sample in run.candidate)
    assert not verdicts["error"]
    shares = {name: verdicts[name] / trials for name in ("passed", "inconclusive", "rejected")}
    return shares, replies["baseline"] / trials, replies["candidate"] / trials


if __name__ == "__main__":
    print(
        "| Baseline and candidate | Trials | Passed | Inconclusive | Rejected | Replies of each |"
    )
    print("|---|---|---|---|---|---|")
    for title, world in WORLDS.items():
        shares, theirs, ours = asyncio.run(simulate(world))
        cells = " | ".join(f"{share:.1%}" for share in shares.values())
        print(f"| {title} | {world.trials:,} | {cells} | {theirs:.0f}, {ours:.0f} |", flush=True)
