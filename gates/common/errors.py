"""The error for bad input, and help with wording it."""

import difflib
from collections.abc import Iterable


class InputError(Exception):
    """Something the user can mend. The message names the place, the cause and the fix."""


def suggest(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    if close := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Use one of: {', '.join(known)}." if known else "There are none."
