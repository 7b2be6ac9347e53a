"""Kinds of value in a candidate and a recipe."""

import json
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from gates.common.shell import split


def as_text(value: Any) -> Any:
    """Turns what YAML read as a number, a boolean or a structure back into text."""
    return json.dumps(value) if isinstance(value, bool | int | float | dict | list) else value


def _words(value: Any) -> Any:
    return split(value) if isinstance(value, str) else value


Text = Annotated[
    str,
    Field(pattern=r"^[^\x00]*$"),
    BeforeValidator(as_text, json_schema_input_type=str | float | bool | dict[str, Any]),
]
Words = Annotated[list[Text], BeforeValidator(_words, json_schema_input_type=str | list[Text])]
Variable = Annotated[str, Field(pattern=r"^[^=\s\x00]+$")]
Reference = Annotated[str, Field(pattern=r"^[^-\s\x00][^\x00\n]*$", max_length=1000)]
Mount = Annotated[str, Field(pattern=r"^[^:\x00]+:/[^:\x00]*(:[\w,]+)?$")]
