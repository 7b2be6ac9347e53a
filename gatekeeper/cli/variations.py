"""`submit --vary`: a candidate for each combination of values."""

import math
import re
from dataclasses import replace
from itertools import product

from gatekeeper.cli.candidates import CandidateOptions, pairs
from gatekeeper.recipes.candidate import MAX_BATCH, Candidate
from gatekeeper.recipes.flags import canonical
from gates.common.documents import validate
from gates.common.errors import InputError
from gates.common.units import clip

_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_SWITCHES = {"true": True, "false": False}


def varied(
    options: CandidateOptions, sources: list[str] | None, vary: list[str]
) -> list[Candidate]:
    axes = {name: _values(name, text) for name, text in pairs(vary).items()}
    if len({canonical(name.lstrip("-")) for name in axes}) < len(vary):
        raise InputError("--vary names one setting twice. Give all its values at once: NAME=A,B.")
    if (number := math.prod(map(len, axes.values()))) > MAX_BATCH:
        raise InputError(f"--vary makes {number:,} candidates, and the limit is {MAX_BATCH}.")
    if "-" in (sources or []):
        raise InputError("--vary reads a candidate once for each value. Save it in a file first.")
    return [
        candidate
        for values in product(*axes.values())
        for candidate in _with_values(options, sources, dict(zip(axes, values, strict=True)))
    ]


def _with_values(
    options: CandidateOptions, sources: list[str] | None, values: dict[str, str]
) -> list[Candidate]:
    label = ", ".join(f"{name.lstrip('-')}={value}" for name, value in values.items())
    variables = [f"{name}={value}" for name, value in values.items() if _VARIABLE.fullmatch(name)]
    options = replace(options, variables=[*(options.variables or []), *variables])
    is_named = bool(sources or options.name)
    candidates = []
    for each in (options if is_named else replace(options, name="varied")).candidates(sources):
        body = each.model_dump(mode="json")
        body["name"] = clip(f"{clip(each.name, 60)}, {label}" if is_named else label, 120)
        for name, value in values.items():
            if not _VARIABLE.fullmatch(name):
                flag = name if name.startswith("-") else f"--{name}"
                body["args"]["set"][flag] = _SWITCHES.get(value, [value])
        candidates.append(validate(body, Candidate, "--vary"))
    return candidates


def _values(name: str, text: str) -> list[str]:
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
        raise InputError(f"--vary {name}: give two values or more, as in {name}=1,2,4.")
    return values
