"""How often the real judging code passes a candidate, on seeded noise. No engine is involved.

python -m benchmarks.verdicts
"""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from statistics import fmean

from gates.judging import GateRun, judge
from gates.policy import Policy
from gates.timing.comparison import Reading
from gates.verdict import is_narrow

TRIALS = 2000


@dataclass(frozen=True)
class World:
    sample_noise: float = 0.03
    boot_noise: float = 0.02
    heavy_tails: bool = False
    correlation: float = 0
    slow_baseline: float = 0  # how much too slow its first measurement was
    submissions: int = 1
    kinds: tuple[str, ...] = ("prose",)
    confirm: bool = True  # measure the baseline again after a narrow pass


WORLDS = {
    "3% a sample, 2% a boot": World(),
    "the same, prose and code both judged": World(kinds=("prose", "code")),
    "the same, with no second baseline": World(confirm=False),
    "heavy tails (Student's t, 3 degrees)": World(heavy_tails=True),
    "correlated samples (0.7)": World(correlation=0.7),
    "boot noise of 4%, taken for 2%": World(boot_noise=0.04),
    "baseline measured 3% slow": World(slow_baseline=0.03),
    "up to ten submissions": World(submissions=10),
}


def simulate(true_ratio: float, world: World, trials: int = TRIALS) -> tuple[float, float]:
    """The share of candidates that pass, and the mean number of samples in a first submission."""
    dice, boots = random.Random(1), count()
    policy = Policy.model_validate({"gates": [{"gate": "decode", "kinds": world.kinds}]})
    gate = policy.gates[1]

    def shock() -> float:
        tail = math.sqrt(dice.gammavariate(1.5, 2)) if world.heavy_tails else 1
        return dice.gauss(0, world.sample_noise) / tail

    def boot(rate: float) -> list[Reading]:
        level, number = rate * math.exp(dice.gauss(0, world.boot_noise)), next(boots)
        noise, readings = {f"{kind} decode": shock() for kind in world.kinds}, []
        for _ in range(gate.samples):
            kept, fresh = world.correlation, math.sqrt(1 - world.correlation**2)
            noise = {name: kept * last + fresh * shock() for name, last in noise.items()}
            values = {name: level * math.exp(each) for name, each in noise.items()}
            readings.append(Reading(values=values, boot=number))
        return readings

    outcomes = []
    for _ in range(trials):
        trial = GateRun(gate, baseline=boot(100 * (1 - world.slow_baseline)))
        passed = _submit(policy, trial, true_ratio, world, boot)
        taken = len(trial.candidate)
        for _ in range(world.submissions - 1):
            passed = passed or _submit(policy, trial, true_ratio, world, boot)
        outcomes.append((passed, taken))
    return fmean(passed for passed, _ in outcomes), fmean(taken for _, taken in outcomes)


def _submit(policy: Policy, trial: GateRun, ratio: float, world: World, boot: Callable) -> bool:
    for reading in boot(100 * ratio):
        trial.candidate.append(reading)
        if judge(policy, trial, final=False):
            break
    if world.confirm and is_narrow(judge(policy, trial)):
        trial.baseline += boot(100)
    return judge(policy, trial).status == "passed"


if __name__ == "__main__":
    print("| Noise | A true 0.892 passes | An equal one passes | Samples: 0.892, equal |")
    print("|---|---|---|---|")
    for name, world in WORLDS.items():
        (bad, many), (equal, few) = simulate(0.892, world), simulate(1, world)
        print(f"| {name} | {bad:.1%} | {equal:.1%} | {many:.1f}, {few:.1f} |", flush=True)
