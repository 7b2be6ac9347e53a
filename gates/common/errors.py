"""The error for bad input, and help with wording it."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Something the user can mend. The message names the place, the cause and the fix."""


def suggest(word: str, choices: Iterable[str], otherwise: str | None = None) -> str:
    """Names the closest of the choices. If none is close it lists them, or says `otherwise`."""
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    if otherwise:
        return otherwise
    return f"Use one of: {', '.join(known)}." if known else "There are none."
