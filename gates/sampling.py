"""Takes a gate's samples, side by side where it allows that, each with what it cost."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from gates.common.side_by_side import ConcurrencyLimit, SideBySide
from gates.counts.comparison import Try
from gates.gate import Gate, ItemGate
from gates.results import Sample, Usage
from gates.target import Target


def first_samples(gate: Gate[Any], target: Target) -> AsyncGenerator[Sample, None]:
    """Yields what a gate takes of any engine, before the two sides are compared."""
    if isinstance(gate, ItemGate):
        return samples_of(gate, target, gate.first_tries(target))
    return _rounds(gate, target)


async def samples_of(
    gate: ItemGate[Any], target: Target, tries: Iterable[Try]
) -> AsyncGenerator[Sample, None]:
    """Yields a sample for each try, in their order."""
    if (at_once := gate.at_once(target)) == 1:
        for each in tries:
            yield await _take(gate, target, each)
        return
    async with aclosing(
        start_tries(gate, target, tries, ConcurrencyLimit(at_once)).items()
    ) as taken:
        async for sample in taken:
            yield sample


def start_tries(
    gate: ItemGate[Any], target: Target, tries: Iterable[Try], limit: ConcurrencyLimit
) -> SideBySide[Sample]:
    return SideBySide((_take(gate, target, each) for each in tries), limit)


async def _take(gate: ItemGate[Any], target: Target, wanted: Try) -> Sample:
    target.progress.asking, usage = wanted.item, Usage()
    sample: Sample = await gate.ask(_for_gate(gate, target, usage), wanted.item)
    sample.usage, sample.confirming = usage, wanted.confirming
    target.progress.note_answer()
    return sample


async def _rounds(gate: Gate[Any], target: Target) -> AsyncGenerator[Sample, None]:
    target, before = _for_gate(gate, target, Usage()), Usage()
    async with aclosing(gate.measure(target)) as rounds:
        async for sample in rounds:
            sample.usage, before = target.usage.since(before), target.usage.model_copy()
            yield sample


def _for_gate(gate: Gate[Any], target: Target, usage: Usage) -> Target:
    return replace(target, model=gate.adapter or target.model, usage=usage)
