"""Faults that an engine's version is known to have, whatever model it serves."""

import re
from dataclasses import dataclass

from gates.results import Finding


@dataclass(frozen=True)
class Quirk:
    probe: str
    code: str
    fixed_in: tuple[int, int]  # vLLM's first release that is known not to have it
    description: str


CUT_CALL_PROBE = "a call cut by max_tokens"

QUIRKS = (
    Quirk(
        CUT_CALL_PROBE,
        "finish_reason",
        (0, 35),
        "vLLM before 0.35 reports a call that max_tokens cut off as finished",
    ),
)


def known_quirk(finding: Finding, version: str | None) -> str | None:
    """Describes the quirk that explains a finding, given what the engine's /version says."""
    if not (numbers := re.match(r"(\d+)\.(\d+)\.", version or "")):
        return None
    release = int(numbers[1]), int(numbers[2])
    for quirk in QUIRKS:
        if (quirk.probe, quirk.code) == (finding.probe, finding.code) and release < quirk.fixed_in:
            return quirk.description
    return None
