"""The answers to the built-in probes, which a simulated model has learnt by heart."""

import json

from gatekeeper.simulator.answer import Answer
from gates.probes.dialogues import DIALOGUES
from gates.probes.single import SINGLE_PROBES, TEXT_PROBES

_PROBES = {probe.prompt: probe for probe in (*DIALOGUES, *SINGLE_PROBES, *TEXT_PROBES)}


def to_probe(prompt: str) -> Answer | None:
    if not (probe := _PROBES.get(prompt)):
        return None
    calls = [(call.name, json.dumps(call.arguments)) for call in probe.calls or ()]
    return Answer(probe.text or ("" if calls else "Hello."), calls=calls)
