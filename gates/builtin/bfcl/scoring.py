"""BFCL's rules for whether a reply's calls are right."""

import json
import re
from collections.abc import Sequence
from typing import Any

from gates.builtin.bfcl.cases import Case, Function
from gates.client.reply import Call
from gates.common.units import clip, count

OPTIONAL = ""


def mistake(case: Case, calls: Sequence[Call]) -> str | None:
    if case.wants == "no call":
        return f"called {clip(calls[0].name)} though no tool fits" if calls else None
    if case.wants == "any call":
        return None if any(call.parsed() is not None for call in calls) else "made no usable call"
    if len(calls) != len(case.ground_truth):
        return f"made {count(len(calls), 'call')} where the case needs {len(case.ground_truth)}"
    functions = {function.name: function for function in case.function}
    mistakes = [
        [_call_mistake(call, functions[name], options) for call in calls]
        for answer in case.ground_truth
        for name, options in answer.items()
    ]
    return _pairing_mistake(mistakes)


def _pairing_mistake(mistakes: list[list[str | None]]) -> str | None:
    """Pairs each answer with a call of its own, in any order, and says what is left over."""
    answer_of: dict[int, int] = {}

    def place(answer: int, tried: set[int]) -> bool:
        for call, problem in enumerate(mistakes[answer]):
            if not problem and call not in tried:
                tried.add(call)
                if call not in answer_of or place(answer_of[call], tried):
                    answer_of[call] = answer
                    return True
        return False

    unmet = [row for answer, row in enumerate(mistakes) if not place(answer, set())]
    spare = [call for call in range(len(mistakes)) if call not in answer_of]
    return unmet[0][spare[0]] if unmet else None


def _call_mistake(call: Call, function: Function, options: dict[str, list[Any]]) -> str | None:
    if call.name != function.api_name:
        return f"called {clip(call.name)} instead of {function.api_name}"
    if (arguments := call.parsed()) is None:
        return f"gave {call.name} arguments that are not a JSON object"
    needed = [name for name, values in options.items() if OPTIONAL not in values]
    for name in (*function.parameters.required, *needed):
        if name not in arguments:
            return f"left {name} out of {call.name}"
    for name, value in arguments.items():
        declared = function.parameters.properties.get(name)
        if declared is None or name not in options:
            return f"gave {call.name} the unexpected argument {clip(name)}"
        if not any(_fits(value, option, declared) for option in options[name]):
            shown, wanted = (clip(json.dumps(each)) for each in (value, options[name]))
            return f"gave {call.name} {name}={shown} instead of one of {wanted}"
    return None


def _fits(value: Any, option: Any, schema: Any) -> bool:
    kind = schema.get("type") if isinstance(schema, dict) else None
    if option == OPTIONAL and kind in ("array", "tuple"):
        return bool(value == [])
    if isinstance(option, str):
        allowed = option != OPTIONAL or kind in (None, "string", "any")
        return allowed and isinstance(value, str) and _plain(value) == _plain(option)
    if isinstance(option, list):
        items = schema.get("items") if kind else None
        same_size = isinstance(value, list) and len(value) == len(option)
        return same_size and all(_fits(*pair, items) for pair in zip(value, option, strict=True))
    if isinstance(option, dict):
        return isinstance(value, dict) and _fits_keys(value, option)
    if kind == "integer" and isinstance(value, float) and isinstance(option, int):
        return False
    return bool(value == option) and isinstance(value, bool) == isinstance(option, bool)


def _fits_keys(value: dict[str, Any], option: dict[str, Any]) -> bool:
    """Matches a dict against the right values of each of its keys."""
    choices = {key: each if isinstance(each, list) else [each] for key, each in option.items()}
    return value.keys() <= choices.keys() and all(
        any(_fits(value[key], each, None) for each in right) if key in value else OPTIONAL in right
        for key, right in choices.items()
    )


def _plain(text: str) -> str:
    """Normalizes a text, so that "April 1, 2024" is "april 1 2024"."""
    return re.sub(r"[ ,./_*^-]", "", text).lower().replace("'", '"')
