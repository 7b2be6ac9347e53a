"""`check --against`, where both engines are up and share a host."""

import json

import pytest

from gatekeeper.cli.endpoint_check import check_endpoint
from gatekeeper.cli.options import Failure
from gatekeeper.cli.servers import Server
from gates.builtin.decode import Decode
from gates.client.endpoint import EndpointError
from gates.policy import Policy
from gates.results import Finding
from gates.timing.comparison import Reading
from tests.support.simulated import engine_app, serving

DECODE = {"gate": "decode", "kinds": ["prose"], "tokens": 16}


@pytest.fixture
def check(capsys, monkeypatch):
    monkeypatch.setattr("gates.timing.gate.SAMPLE_SECONDS", 0)

    async def report(gates, candidate=(), baseline=(), **policy):
        async with serving(engine_app(*candidate)) as new, serving(engine_app(*baseline)) as old:
            servers = Server(new, None, None), Server(old, None, None)
            await check_endpoint(*servers, Policy(gates=gates, **policy), None, False, None, True)
        return json.loads(capsys.readouterr().out)

    return report


@pytest.fixture
def rounds(monkeypatch):
    """Has a function of the side and the rounds so far give each reading, and lists the sides."""
    sides = []

    def script(take):
        async def take_watched(gate, target, number):
            sides.append(target.role)
            return take(target.role == "baseline", len(sides))

        monkeypatch.setattr(Decode, "_take_watched", take_watched)
        return sides

    return script


def reading(rate):
    return Reading(values={"prose decode": rate})


@pytest.mark.parametrize(("share", "verdict"), [(1, "passed"), (0.7, "rejected")])
@pytest.mark.parametrize("host", [lambda n: 0.99**n, lambda n: 1.5 if n > 8 else 1])
async def test_a_host_that_changes_its_speed_changes_both_sides(
    check, rounds, host, share, verdict
):
    sides = rounds(lambda is_baseline, n: reading(500 * host(n) * (1 if is_baseline else share)))
    assert (await check([DECODE]))["verdict"] == verdict
    assert sides == ["baseline", "serving"] * (len(sides) // 2)


async def test_rounds_that_leave_it_undecided_are_followed_by_more(check, rounds):
    sides = rounds(lambda is_baseline, n: reading(500 if is_baseline or n > 20 else 460))
    assert (await check([DECODE]))["verdict"] == "passed" and len(sides) > 20


async def test_both_engines_have_done_the_same_work_when_they_are_timed(check, monkeypatch):
    replies = {}

    async def take_watched(gate, target, number):
        replies.setdefault(target.role, (await target.endpoint.metrics()).generated)
        return reading(500)

    monkeypatch.setattr(Decode, "_take_watched", take_watched)
    await check([DECODE, "duplicate_calls"])
    assert replies["baseline"] == replies["serving"]


@pytest.mark.parametrize(
    ("fault", "strict", "words"),
    [("server_error", False, "could not be measured"), ("duplicate_call", True, "has a fault")],
)
async def test_a_baseline_that_cannot_be_compared_with_is_refused(check, fault, strict, words):
    flags = ["--sim-fault", fault]
    with pytest.raises(Failure, match=words):
        await check([{"gate": "decay", "samples": 4}], flags, flags, zero_tolerance=strict)


async def test_a_baseline_that_fails_in_its_turn_is_named(check, rounds):
    def take(is_baseline, number):
        if is_baseline and number > 2:
            raise EndpointError("it does not answer")
        return reading(500)

    rounds(take)
    with pytest.raises(Failure, match="The baseline could not be measured for decode"):
        await check([DECODE])


async def test_a_candidate_that_dies_in_its_turn_is_rejected_and_asked_no_more(check, rounds):
    died = Reading(findings=[Finding(code="server_error", message="it died", fatal=True)])
    sides = rounds(lambda is_baseline, number: reading(500) if is_baseline else died)
    report = await check([DECODE])
    assert report["verdict"] == "rejected" and "it died" in report["reason"]
    assert sides.count("serving") == 1
