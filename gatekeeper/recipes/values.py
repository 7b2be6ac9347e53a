"""Kinds of value in a candidate and a recipe."""

import json
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from gates.common.documents import pattern
from gates.common.scalars import Written
from gates.common.shell import split


def as_text(value: Any) -> Any:
    """Turns what YAML read as a number, a boolean or a structure back into text."""
    value = as_written(value)
    return json.dumps(value) if isinstance(value, bool | int | float | dict | list) else value


def as_written(value: Any, in_json: bool = False) -> Any:
    """Turns a number into its text if that says more, as `0123456` and `1.10` do.

    Inside JSON it stays a number, unless it has a leading zero, which no JSON number has.
    """
    if isinstance(value, dict):
        return {key: as_written(item, in_json=True) for key, item in value.items()}
    if isinstance(value, list):
        return [as_written(item, in_json) for item in value]
    if isinstance(value, Written) and (not in_json or re.match(r"0\d", value.text)):
        return value.text
    return value


def _words(value: Any) -> Any:
    return split(value) if isinstance(value, str) else value


Text = Annotated[
    str,
    Field(pattern=pattern(r"^[^\x00]*$", "text without a NUL character")),
    BeforeValidator(as_text, json_schema_input_type=str | float | bool | dict[str, Any]),
]
Words = Annotated[list[Text], BeforeValidator(_words, json_schema_input_type=str | list[Text])]
Variable = Annotated[str, Field(pattern=pattern(r"^[^=\s\x00]+$", "a name without blanks or `=`"))]
Reference = Annotated[
    str,
    Field(
        pattern=pattern(
            r"^[^-\s\x00][^\x00\n]*$", "one line that starts with neither a dash nor a blank"
        ),
        max_length=1000,
    ),
]
Mount = Annotated[
    str,
    Field(
        pattern=pattern(r"^[^:\x00]+:/[^:\x00]*(:[\w,]+)?$", "SOURCE:/TARGET, with or without :ro")
    ),
]
