"""Does the model make the right native calls, with the right values?"""

from collections.abc import Sequence
from typing import Literal

from gates.probes.dialogues import DIALOGUES
from gates.probes.gate import ProbeGate
from gates.probes.probe import Probe
from gates.probes.single import SINGLE_PROBES


class ToolCalls(ProbeGate):
    judges_adapters = True
    version = 3

    gate: Literal["tool_calls"] = "tool_calls"

    def probes(self) -> Sequence[Probe]:
        return (*SINGLE_PROBES, *DIALOGUES)
