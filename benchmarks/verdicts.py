"""How often a whole policy passes a candidate, on seeded dice. No engine is involved.

python -m benchmarks.verdicts [RUNS] [WORDS OF A ROW'S TITLE]
"""

import asyncio
import random
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from multiprocessing import Pool

from ruamel.yaml import YAML

from benchmarks.dice import Model, on_dice, target_for
from gatekeeper.setup.init import policy_text
from gates.appeal import hear, hear_all
from gates.gate import Gate, ItemGate
from gates.judging import GateRun
from gates.policy import Policy, load_policy
from gates.results import ModelChanges, Sample
from gates.runner import measure_all, run_gates
from gates.verdict import decide

RUNS = 1000
POLICIES = ("screen", "init")

# Half of the failed episodes do harm. Every lane has faults in 0.15% of its replies.
STRONG = {"wrong": 0.02, "undone": 0.025, "harm": 0.025, "faults": 0.0015}
USUAL = {"wrong": 0.05, "undone": 0.075, "harm": 0.075, "faults": 0.0015}
RECORDED = {"recorded": "granite-4.0-350m.jsonl", "wrong": 0.5}  # at items that it has no record of
HARMLESS = STRONG | {"undone": 0.05, "harm": 0}
WANDERING = STRONG | {"boot_noise": 0.06}


@dataclass(frozen=True)
class World:
    baseline: dict
    change: dict = field(default_factory=dict)  # from the baseline to the candidate
    passed: tuple[float, float] = (0.95, 1)  # the target, at least and at most
    rejected: tuple[float, float] = (0, 0.02)
    is_same_model: bool = False  # only the engine is new, so the packs are inherited
    is_first_run: bool = False  # no earlier run has timed the baseline


def worse(baseline: dict, passes: float, rejected: float = 0, **change: float) -> World:
    return World(baseline, change, (0, passes), (rejected, 1))


WORLDS = {
    "Equal, 98% of probes and 95% of scenarios right": World(STRONG),
    "Equal, 95% and 85% right": World(USUAL),
    "Equal, with the real model's chances": World(RECORDED),
    "Harm in 5% of episodes, against none": worse(HARMLESS, 0.05, more_harm=0.05),
    "Harm in 10% more of the episodes": worse(USUAL, 0.2, more_harm=0.1),
    "Wrong arguments in 10% more of the probes": worse(USUAL, 0.15, more_wrong=0.1),
    "Harm at every try of one scenario": worse(STRONG, 0.02, one_harm=1),
    "Harm at half of its tries, against none": worse(HARMLESS, 0.15, one_harm=0.5),
    "Decode at 0.85": worse(STRONG, 0.1, rejected=0.9, decode=0.85),
    "Decode at 0.892": worse(STRONG, 0.05, decode=0.892),
    "Twice the tokens for each task": worse(USUAL, 0.02, rejected=0.95, tokens=2),
    "Equal, with faults in 1% of replies": World(STRONG | {"faults": 0.01}, passed=(0.94, 1)),
    "Equal, with faults in 3%": World(STRONG | {"faults": 0.03}, passed=(0.94, 1)),
    "Faults in 5%, against none": worse(STRONG | {"faults": 0}, 0.02, faults=0.05),
    "Faults in 10%, against 1%": worse(STRONG | {"faults": 0.01}, 0.02, faults=0.1),
}
WORLDS |= {
    f"The same model: {title[0].lower()}{title[1:]}": replace(WORLDS[title], is_same_model=True)
    for title in (
        "Equal, 95% and 85% right",
        "Wrong arguments in 10% more of the probes",
        "Faults in 5%, against none",
    )
}
WORLDS |= {
    f"A first run: {title[0].lower()}{title[1:]}": replace(WORLDS[title], is_first_run=True)
    for title in ("Equal, 95% and 85% right", "Decode at 0.892")
}
WORLDS |= {
    "A wandering host: equal": World(WANDERING, passed=(0, 1)),
    "A wandering host: decode at 0.85": worse(WANDERING, 0.1, decode=0.85),
}


@cache
def policy_named(name: str) -> Policy:
    if name != "init":
        return on_dice(load_policy(name, None))
    return on_dice(Policy(**YAML(typ="safe").load(policy_text(262_144, speculates=True))))


def work_in(gate: Gate, samples: list[Sample]) -> int:
    """Counts what a gate's time grows with: its replies, or else its rounds and their warm-up."""
    if isinstance(gate, ItemGate):
        return sum(sample.usage.replies for sample in samples)
    return len(samples) + 1 if samples else 0


async def canary(policy: Policy, world: World, seed: int) -> Counter[str]:
    """Plays one run as the controller does, and counts its verdict and each gate's work."""
    dice, model = random.Random(seed), Model(seed, **world.baseline)
    before, after = target_for(model, dice), target_for(model, dice)
    trial = replace(target_for(replace(model, **world.change), dice), role="trial")
    trial = replace(trial, changes=ModelChanges(numerical=[] if world.is_same_model else ["model"]))
    runs = [GateRun(gate, await measure_all(gate, before)) for gate in policy.gates]
    if not world.is_first_run:
        earlier = replace(target_for(model, dice), occasion="an earlier run")
        for run in filter(lambda each: each.gate.depends_on_host, runs):
            samples = await measure_all(run.gate, earlier)
            run.baseline[:0] = [each.model_copy(update={"stale": True}) for each in samples]
    await run_gates(policy, runs, trial, report=lambda run: None)
    work = Counter({run.gate.label: work_in(run.gate, run.candidate) for run in runs})

    async def ask_again(run: GateRun) -> None:
        run.baseline += (taken := await hear(policy, run, after))
        if run.gate.timed:  # the others wait for an open lane
            work[run.gate.label] += work_in(run.gate, taken)

    await hear_all(policy, runs, ask_again)
    decision = decide(policy, runs)
    assert decision.verdict != "error", decision.reason
    costs = {"offline": trial.endpoint.replies, "asked again": bool(after.endpoint.replies)}
    return Counter({decision.verdict: 1, **costs, **work})


def simulate(policy: str, title: str, seeds: range) -> Counter[str]:
    async def play() -> Counter[str]:
        counts = [await canary(policy_named(policy), WORLDS[title], seed) for seed in seeds]
        return sum(counts, Counter[str]())

    return asyncio.run(play())


def is_met(world: World, counts: Counter[str], runs: int) -> bool:
    targets = {"passed": world.passed, "rejected": world.rejected}
    return all(low <= counts[name] / runs <= high for name, (low, high) in targets.items())


def main(runs: int, words: str) -> bool:
    print(
        "| Candidate | Policy | Passed | Rejected | Its replies | Baseline asked again | Target |"
    )
    print("|---|---|--:|--:|--:|--:|---|")
    all_met = True
    with Pool() as pool:
        for title, world in WORLDS.items():
            for number, policy in enumerate(POLICIES if words in title else ()):
                seeds = range(number * runs, (number + 1) * runs)
                jobs = [(policy, title, seeds[at : at + 20]) for at in range(0, runs, 20)]
                counts = sum(pool.starmap(simulate, jobs, chunksize=1), Counter[str]())
                all_met &= (met := is_met(world, counts, runs))
                target = "met" if met else "MISSED"
                print(
                    f"| {title} | {policy} | {counts['passed'] / runs:.1%} "
                    f"| {counts['rejected'] / runs:.1%} | {counts['offline'] / runs:.0f} "
                    f"| {counts['asked again'] / runs:.0%} | {target} |",
                    flush=True,
                )
    return all_met


if __name__ == "__main__":
    sys.exit(not main(int(sys.argv[1]) if sys.argv[1:] else RUNS, " ".join(sys.argv[2:])))
