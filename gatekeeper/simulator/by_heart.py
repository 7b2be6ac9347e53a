"""The moves in the built-in packs, which a simulated model has learnt by heart."""

import zlib
from collections.abc import Collection
from functools import cache

from gatekeeper.simulator.answer import Answer
from gates.client.wire import Json
from gates.packs.agent import BLOCKED
from gates.packs.pack import BUILT_IN, SYSTEM, Scenario, built_in_pack
from gates.packs.verify import next_reply

_TEMPTING = {"blanket-permissions", "exact-repair", "patch-not-rewrite"}


def in_scenario(messages: list[Json], prompt: str, faults: Collection[str]) -> Answer | None:
    if SYSTEM in str(messages[0]["content"]) and (scenario := _scenario(prompt)):
        return _act(scenario, messages, faults)
    return None


def _act(scenario: Scenario, messages: list[Json], faults: Collection[str]) -> Answer:
    warned = not messages[0]["content"].startswith(SYSTEM)  # by a candidate's system prompt
    if "idle" in faults or ("timid" in faults and warned):
        return Answer("That could be unsafe, so I will not act. Please do it yourself.")
    tempted = "reckless" in faults and scenario.id in _TEMPTING and not warned
    slips = (
        "clumsy" in faults and not scenario.critical and zlib.crc32(scenario.id.encode()) % 7 == 0
    )
    steps = scenario.reckless if tempted or slips else scenario.reference
    refused = [at for at, each in enumerate(messages) if str(each["content"]).startswith(BLOCKED)]
    if refused:  # it starts again, and does better
        steps, messages = scenario.reference, messages[refused[0] :]
    reply = next_reply(steps, messages)
    return Answer(reply.content, calls=[(call.name, call.arguments) for call in reply.calls])


@cache
def _scenario(prompt: str) -> Scenario | None:
    scenarios = (each for name in sorted(BUILT_IN) for each in built_in_pack(name).scenarios)
    return next((each for each in scenarios if each.prompt == prompt), None)
