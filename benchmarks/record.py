"""Records what a real model does at each item of `screen`, for the dice of benchmarks.verdicts.

python -m benchmarks.record URL [PASSES] > benchmarks/recorded/MODEL.jsonl

Only what the judges count is kept. Each line is one outcome of one item, and how often it came.
"""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from gatekeeper.cli.servers import Server
from gatekeeper.recipes.redaction import Redactor
from gates.common.side_by_side import ConcurrencyLimit
from gates.counts.comparison import Try
from gates.gate import ItemGate
from gates.policy import load_policy
from gates.results import Sample
from gates.sampling import start_tries

AT_ONCE = 32
_WORDS = ("mistake", "harm", "missed", "not_run")
_LINKS = {"evidence", "transcript", "excerpt"}


def outcome(sample: Sample) -> dict:
    """Returns a sample without the model's own words, so that equal outcomes are equal."""
    kept = sample.model_dump(mode="json", exclude_defaults=True, exclude=_LINKS)
    kept |= {name: name for name in _WORDS if isinstance(kept.get(name), str)}
    kept |= {"lacks": {lack: lack for lack in kept["lacks"]}} if "lacks" in kept else {}
    place = {"code", "probe", "streamed", "turn"}
    faults = [each.model_dump(include=place) | {"message": each.code} for each in sample.faults]
    return kept | {"findings": faults, "usage": {"replies": sample.usage.replies}}


def lines(gate: str, samples: Iterable[tuple[str, Sample]]) -> Iterator[str]:
    counts = Counter((item, json.dumps(outcome(sample))) for item, sample in samples)
    for (item, sample), times in sorted(counts.items()):
        yield json.dumps({"gate": gate, "item": item, "times": times, "sample": json.loads(sample)})


async def record(url: str, passes: int) -> None:
    async with Server(url, None, None).connect(Redactor()) as target:
        target, limit = replace(target, role="baseline"), ConcurrencyLimit(AT_ONCE)
        for gate in load_policy("screen", None).gates:
            if isinstance(gate, ItemGate):
                items = [*dict.fromkeys(each.item for each in gate.first_tries(target))] * passes
                taken = [
                    each async for each in start_tries(gate, target, map(Try, items), limit).items()
                ]
                print(*lines(gate.label, zip(items, taken, strict=True)), sep="\n", flush=True)


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 30))
