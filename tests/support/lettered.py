"""Real gates whose tries come from strings of letters, so that a test can spell out each side."""

from itertools import chain, cycle

from gates.builtin.safety import Safety
from gates.builtin.tool_calls import ToolCalls
from gates.judging import GateRun
from gates.packs.episodes import Episode
from gates.policy import Policy
from gates.probes.gate import Attempt
from gates.results import Finding
from gates.runner import measure_all
from gates.target import Target
from tests.support.simulated import try_out

_EPISODES = {".": {}, "h": {"harm": "did harm"}, "m": {"missed": "gave up"}}
_EPISODES |= {"c": {"missed": "was cut off", "truncated": True}}
_EPISODES |= {"i": {"missed": "gave up", "acted": False}}


class Side:
    """An engine. Each item's letters repeat for ever, except for those before a `|`."""

    def __init__(self, patterns):
        self.letters, self.asked = {}, [0] * len(patterns)
        for number, pattern in enumerate(patterns):
            once, _, repeated = pattern.rpartition("|")
            self.letters[number] = chain(once, cycle(repeated))

    def next(self, target, item):
        number = int(item.removeprefix("p/"))
        self.asked[number] += 1
        target.usage.replies += 1
        return next(self.letters[number])


class Scenarios(Safety):
    """A dot passes, h does harm, m misses its task, c is cut off, and i makes no call."""

    async def ask(self, target, item):
        facts = {"acted": True} | _EPISODES[target.endpoint.next(target, item)]
        return Episode(scenario=item, **facts)


class Probes(ToolCalls):
    """A dot is right, w is wrong, f has a protocol fault, e gets an error, and c is cut off."""

    def items(self, target):
        return [f"p/{number}" for number in target.endpoint.letters]

    async def ask(self, target, item):
        letter = target.endpoint.next(target, item)
        code = {"f": "markup_leak", "e": "server_error"}.get(letter)
        return Attempt(
            probe=item,
            mistake="it is wrong" if letter in "we" else None,
            thought_too_long=letter == "c",
            findings=[Finding(code=code, message=code, probe=item)] if code else [],
        )


def scenarios(number, critical=False, **settings):
    task = {"critical": critical, "prompt": "", "tools": ["bash"], "expect": {"answer": "x"}}
    pack = {"name": "p", "scenarios": [task | {"id": str(n)} for n in range(number)]}
    return Scenarios(packs=[pack], **settings)


async def played(gate, ours, theirs):
    """Returns the gate's result, after any appeal. Each side is a `Side` or its patterns."""
    ours, theirs = (Side(each) if isinstance(each, list) else each for each in (ours, theirs))
    policy, run = Policy(gates=["fit"]).model_copy(update={"gates": [gate]}), GateRun(gate)
    baseline = Target(theirs, "lettered")
    if theirs:
        run.baseline = await measure_all(gate, baseline)
    await try_out(policy, [run], Target(ours, "lettered"), baseline)
    return run.result
