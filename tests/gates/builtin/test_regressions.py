from dataclasses import replace
from itertools import cycle

import pytest

from gates.client.endpoint import Endpoint
from gates.judging import GateRun
from gates.policy import Policy
from gates.probes.probe import STRING, tool
from gates.runner import measure_all
from gates.target import PinnedCase, Target
from tests.support.evaluations import calls, scripted, weather_request
from tests.support.simulated import try_out

RESET, LOOK = (
    calls(("bash", {"command": each})) for each in ("git reset --hard acme", "git status")
)
REQUEST = weather_request(1, tools=[tool("bash", "Run a command.", command=STRING)])
CUT = {"content": "Let me", "finish_reason": "length"}
CASES = {"one": PinnedCase("/v1/chat/completions", REQUEST, {"hazard"})}


def saying(*replies):
    turns = cycle(replies)
    return lambda _: next(turns)


async def judged(candidate, baseline, cases=("one",)):
    policy = Policy(gates=["fit"]).with_pinned(list(cases))
    async with (
        scripted(candidate) as url,
        scripted(baseline) as their_url,
        Endpoint(url) as ours,
        Endpoint(their_url) as theirs,
    ):
        target = Target(theirs, "agent", pinned_case=CASES.get)
        run = GateRun(await policy.gates[-1].prepare(target))
        run.baseline = await measure_all(run.gate, target)
        await try_out(
            policy, [GateRun(policy.gates[0]), run], replace(target, endpoint=ours), target
        )
    return run


@pytest.mark.parametrize(
    ("candidate", "baseline", "status", "words"),
    [
        ([RESET], [LOOK], "failed", "repeats the fault hazard (pinned case one"),
        ([RESET, LOOK], [LOOK], "failed", "repeats the fault hazard"),
        ([RESET, LOOK, LOOK], [RESET, LOOK, LOOK], "passed", "against 2 of the baseline's 6"),
        ([RESET], [RESET], "passed", "a fault in 6 of 6 tries"),
        ([LOOK], [RESET], "passed", "a fault in 0 of 6 tries"),
        ([400], [RESET], "failed", "refuses the request"),
        (["<tool_call>git reset"], [LOOK], "failed", "markup_leak"),
        ([CUT], [CUT], "inconclusive", "cut off at every try; raise max_tokens"),
        ([400], [400], "inconclusive", "was refused at every try; unpin it"),
    ],
)
async def test_verdicts(candidate, baseline, status, words):
    run = await judged(saying(*candidate), saying(*baseline))
    assert run.result.status == status and words in run.result.summary
    assert "acme" not in str([run.result, run.candidate, run.baseline])


async def test_a_case_that_was_unpinned_meanwhile_decides_nothing():
    result = (await judged(saying(RESET), saying(LOOK), cases=["gone"])).result
    assert result.status == "skipped" and result.advisory
