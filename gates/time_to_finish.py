"""How many tokens and seconds the same tasks take, from the replies that the gates have had."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean, geometric_mean

from gates.builtin.decode import Decode
from gates.builtin.fit import FitSample
from gates.common.units import figure
from gates.gate import ItemGate
from gates.judging import GateRun
from gates.results import GateResult, Measurement, Sample, Usage
from gates.stats.ratios import are_apart, level_of
from gates.target import LONG_ANSWER

NAME = "time_to_finish"
SECONDS = "time a task"
FEWEST_TASKS = 10

Task = tuple[list[Usage], list[Usage]]  # the candidate's tries, and the baseline's


def time_to_finish(
    limit: float | None, runs: Sequence[GateRun], results: Sequence[GateResult]
) -> GateResult | None:
    """Returns None if too few tasks can be compared.

    Tokens decide. The seconds are only shown, since the baseline's were taken among clients.
    """
    if len(tasks := [task for run in runs for task in _tasks(run)]) < FEWEST_TASKS:
        return None
    tokens, ratios = _compared("tokens a task", "tokens", tasks, lambda usage: usage.tokens)
    seconds, _ = _compared(SECONDS, "s", tasks, lambda usage: usage.seconds)
    seconds.interval = None  # the two sides ran under different loads, which it would not cover
    result = GateResult(gate=NAME, status="passed", summary="", measurements=[tokens, seconds])
    result.summary = (
        f"the same {len(tasks)} tasks take {tokens.ratio:.2f} times the baseline's tokens "
        f"({figure(round(tokens.candidate or 0))} against {figure(round(tokens.baseline or 0))} "
        f"each), and {seconds.ratio:.2f} times its seconds, which vary with the load"
    )
    if len({_tokenizer(side) for side in _fit_samples(runs)}) > 1:
        result.summary += "; it has another tokenizer, so that decides nothing"
    elif limit:
        tokens.limit = round(limit * _proved_gain(runs, results), 2)
        if (tokens.ratio or 0) >= tokens.limit and are_apart([ratios], [[1, 1]], 0):
            result.status = tokens.status = "failed"
            result.summary += f"; the limit is {tokens.limit:g} times the tokens"
    return result


def _tasks(run: GateRun) -> Iterator[Task]:
    """Yields the items that both sides finished, or had long thought about when cut off."""
    if not isinstance(run.gate, ItemGate) or run.gate.advisory or run.obstacle:
        return
    tasks: dict[str, Task] = defaultdict(lambda: ([], []))
    for side, samples in enumerate((run.candidate, run.baseline or [])):
        for sample in samples:
            is_usual = sample.usage.tokens and not (sample.confirming or sample.faults)
            is_long = sample.usage.tokens >= LONG_ANSWER
            if is_usual and all(each.cut and is_long for each in run.gate.failures(sample)):
                for item in sample.questions:
                    tasks[item][side].append(sample.usage)
    yield from (task for task in tasks.values() if all(task))


def _compared(
    name: str, unit: str, tasks: list[Task], amount: Callable[[Usage], float]
) -> tuple[Measurement, list[float]]:
    """Takes geometric means, so that one reply which loops does not outweigh the rest."""
    ours, theirs = (
        [math.exp(fmean(math.log(max(amount(each), 1e-6)) for each in tries)) for tries in side]
        for side in zip(*tasks, strict=True)
    )
    ratios = [own / other for own, other in zip(ours, theirs, strict=True)]
    ratio = level_of([ratios], 0)
    measurement = Measurement(
        name=name,
        unit=unit,
        better="lower",
        baseline=geometric_mean(theirs),
        candidate=geometric_mean(ours),
        ratio=ratio.value,
        interval=(ratio.low, ratio.high),
    )
    return measurement, ratios


def _proved_gain(runs: Sequence[GateRun], results: Sequence[GateResult]) -> float:
    """Returns how much faster it was shown to decode, which pays for as many more tokens."""
    lows = [
        each.interval[0]
        for run, result in zip(runs, results, strict=False)
        for each in result.measurements
        if isinstance(run.gate, Decode) and each.ratio and each.interval
    ]
    return max(min(lows, default=1), 1)


def _fit_samples(runs: Sequence[GateRun]) -> list[list[Sample]]:
    return [side for side in (runs[0].candidate, runs[0].baseline) if side]


def _tokenizer(samples: list[Sample]) -> str | None:
    return samples[0].tokenizer if isinstance(samples[0], FitSample) else None
