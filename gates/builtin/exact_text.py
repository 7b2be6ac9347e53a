"""Can the model repeat a given text, and add nothing?"""

from collections.abc import Sequence
from typing import Literal

from gates.probes.gate import ProbeGate
from gates.probes.probe import Probe
from gates.probes.single import TEXT_PROBES


class ExactText(ProbeGate):
    judges_adapters = True
    quick = True

    gate: Literal["exact_text"] = "exact_text"

    def probes(self) -> Sequence[Probe]:
        return TEXT_PROBES
