"""Marks the faults that count for nothing, whichever side has them."""

from collections.abc import Collection
from typing import NamedTuple

from gates.results import Finding, Sample


class Excuses(NamedTuple):
    waived: Collection[str] = ()
    quirks: bool = False  # only without a baseline, which would show whether the lane has them

    def mark(self, finding: Finding) -> Finding:
        """Returns a copy that shows its excuse, if it has one."""
        quirk = finding.quirk if self.quirks else None
        return finding.model_copy(update={"waived": finding.code in self.waived, "quirk": quirk})

    def remaining(self, sample: Sample) -> list[Finding]:
        """Returns the sample's faults that have no excuse."""
        return [fault for fault in map(self.mark, sample.faults) if not fault.excuse]
