"""Several values of some settings, as a candidate for each combination."""

import math
import re
from collections.abc import Sequence
from itertools import product

from gatekeeper.recipes.candidate import MAX_BATCH, Candidate
from gatekeeper.recipes.flags import canonical
from gatekeeper.recipes.titles import MAX_NAME, joined, may_show
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.units import clip
from gates.engine.profile import Flags

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_NUMBERS = re.compile(r"[\d.]+[kKmM]?(, ?[\d.]+[kKmM]?)+")
_TAKES_ONE_NUMBER = re.compile(
    r"--((max|num|n|mem)-.+|.+-(size|length|utilization|gb)|seed|parallel|tp)|-(c|np|ngl)"
)
_SWITCHES = {"true": True, "false": False}


def combinations(entries: Sequence[str], source: str) -> list[dict[str, str]]:
    """Reads entries such as `max-num-seqs=1,4`. An error names their `source`."""
    parts = (entry.partition("=") for entry in entries)
    axes = {name.strip(): _values(name.strip(), text, source) for name, _, text in parts}
    if len({canonical(name.lstrip("-")) for name in axes}) < len(entries):
        fix = "Give all its values at once: NAME=A,B"
        raise InputError(f"{source} names one setting twice. {fix}.")
    if (number := math.prod(map(len, axes.values()))) > MAX_BATCH:
        fix = "Give fewer values."
        raise InputError(
            f"{source} makes {number:,} candidates, and the limit is {MAX_BATCH}. {fix}"
        )
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def require_single_numbers(flags: Flags, baseline: Flags) -> None:
    """Refuses `--max-num-seqs=1,4`, which would cost an outage for an engine that cannot start."""
    for flag, values in flags.items():
        if has_too_many_numbers(flag, text := " ".join(values)) and values != baseline.get(flag):
            fix = "Write one with no comma, or try several with --vary ('Values to try' in a form)."
            raise InputError(f"{flag} takes one number, and was given {clip(text)}. {fix}")


def has_too_many_numbers(flag: str, value: str) -> bool:
    return bool(_TAKES_ONE_NUMBER.fullmatch(flag) and _NUMBERS.fullmatch(value))


def variables_among(values: dict[str, str]) -> dict[str, str]:
    """Returns those that are Compose's variables. The others are flags."""
    return {name: value for name, value in values.items() if _VARIABLE.fullmatch(name)}


def with_flags(candidate: Candidate, values: dict[str, str], source: str) -> Candidate:
    """Returns it with the flags among those values, and with all of them in its name."""
    label = joined(
        name.lstrip("-") + (f"={value}" if _fits(name, value) else "")
        for name, value in values.items()
    )
    body = candidate.model_dump(mode="json")
    body["name"] = joined(candidate.name.split(", "), label)
    for name, value in values.items():
        if not _VARIABLE.fullmatch(name):
            flag = name if name.startswith("-") else f"--{name}"
            body["args"]["set"][flag] = _SWITCHES.get(value, [value])
    return validate(body, Candidate, source)


def _fits(name: str, value: str) -> bool:
    return len(name) + len(value) < MAX_NAME and may_show(name, value)


def _values(name: str, text: str, source: str) -> list[str]:
    """Splits at the commas that are not inside a JSON value."""
    values, depth = [""], 0
    for piece in re.findall(r'"(?:\\.|[^"\\])*"|.', text, re.DOTALL):
        depth += (piece in ("{", "[")) - (piece in ("}", "]"))
        if piece == "," and not depth:
            values.append("")
        else:
            values[-1] += piece
    values = list(dict.fromkeys(value.strip() for value in values))
    if depth or len(values) < 2 or not all(values):
        example = f"{''.join(name.split()[:1])}=1,2,4"
        raise InputError(f"{source} {name}: give two values or more, as in {example}.")
    return values
