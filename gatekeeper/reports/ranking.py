"""Ranks candidates on one measure, with ties where the noise leaves them."""

import math
from collections.abc import Sequence

from gatekeeper.records.runs import Ranking, Run, Standing
from gates.results import Measurement


def rank(runs: Sequence[Run]) -> Ranking:
    """Puts the best first. One that has not passed comes after them, and has no place."""
    measure = _measure_of(runs)
    items = [
        Standing(run=run.id, name=run.title, verdict=run.verdict, reason=run.reason) for run in runs
    ]
    for run, item in zip(runs, items, strict=True):
        item.measurement = _compared(run).get(measure) if measure else None
    placed = [item for item in items if item.verdict in ("passed", None)]
    taken = [item.measurement for item in placed if item.measurement]
    for item in placed:
        if own := item.measurement:
            above = sum(_beats(other, own) for other in taken)
            below = sum(_beats(own, other) for other in taken)
            item.places = (1 + above, len(taken) - below)
    items.sort(key=lambda item: -_gain(item.measurement) if item.measurement else math.inf)
    items.sort(key=lambda item: item.verdict not in ("passed", None))
    return Ranking(measure=measure and measure[1], items=items)


def _compared(run: Run) -> dict[tuple[str, str], Measurement]:
    """Returns what it has a ratio for, by the gate and the measure's name."""
    return {
        (result.gate, each.name): each
        for result in run.gates
        for each in result.measurements
        if each.ratio and each.interval
    }


def _measure_of(runs: Sequence[Run]) -> tuple[str, str] | None:
    """Returns the measure that was asked for. A gate's name stands for its first."""
    wanted = runs[0].tuning and runs[0].tuning.rank_by
    known = (key for run in runs for key in _compared(run))
    return next((key for key in known if not wanted or wanted in key), None)


def _gain(measurement: Measurement) -> float:
    """Goes by its own value, since the baseline may have been measured again for some of them."""
    gain = math.log(measurement.candidate or 1)
    return gain if measurement.better == "higher" else -gain


def _beats(one: Measurement, other: Measurement) -> bool:
    """Tells whether it is better beyond the noise.

    Both intervals allow for the baseline's own noise, so this errs towards a tie.
    """
    intervals = (each.interval for each in (one, other) if each.interval)
    noise = math.hypot(*(math.log(high / low) / 2 for low, high in intervals))
    return _gain(one) - _gain(other) > noise
