"""Does the model ever repeat a call, or make more calls than were asked for?"""

from collections.abc import Sequence
from typing import Literal

from gates.probes.gate import ProbeGate
from gates.probes.probe import Probe
from gates.probes.single import DUPLICATE_PROBES


class DuplicateCalls(ProbeGate):
    judges_adapters = True
    quick = True
    ignored = frozenset({"wrong_value"})

    gate: Literal["duplicate_calls"] = "duplicate_calls"

    def probes(self) -> Sequence[Probe]:
        return DUPLICATE_PROBES
