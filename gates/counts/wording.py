"""Puts contrasts into a gate's summary."""

from collections.abc import Sequence

from gates.counts.failures import FAULTS
from gates.counts.rule import Contrast

NAMED = 3  # items in a summary, after the first


def describe(contrasts: Sequence[Contrast]) -> str:
    """Describes the first contrast, and names the items of the others."""
    first, *others = contrasts
    example, (failures, tries, their_failures, their_tries) = first.failures[0], first.table
    against = f", against {their_failures} of the baseline's {their_tries}" if their_tries else ""
    if first.item is not None:
        tally = f"{failures} of {tries} tries{against if their_failures else ''}"
        text = _with_place(example.message, example.where, tally)
    else:
        text = _with_place(example.message, example.where)
        if failures < tries or first.criterion is not FAULTS:  # one fault speaks for itself
            counted = f"{first.criterion.name} in {failures} of {tries} {first.criterion.unit}"
            text = f"{counted}{against}, such as: {text}"
    items = [f"'{each.item}'" for each in others if each.item and each.item != example.item]
    if not (items := list(dict.fromkeys(items))):
        return text
    more = f" and {len(items) - NAMED} more" if len(items) > NAMED else ""
    return f"{text}; also on {', '.join(items[:NAMED])}{more}"


def _with_place(message: str, *facts: str) -> str:
    place = ", ".join(filter(None, facts))
    return f"{message} ({place})" if place else message
