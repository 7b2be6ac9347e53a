"""Secrets that a policy names and never holds."""

import os
from typing import Annotated

from pydantic import AfterValidator

from gates.gate import CannotMeasure


def _name(value: str) -> str:
    if not (value.isascii() and value.isidentifier()):  # not quoted, since it may be the key itself
        raise ValueError("should be the name of an environment variable, like JUDGE_KEY.")
    return value


Variable = Annotated[str, AfterValidator(_name)]


def from_environment(name: str) -> str:
    if not (value := os.environ.get(name)):
        raise CannotMeasure(f"the variable {name} is not set for the gatekeeper; export it")
    return value
