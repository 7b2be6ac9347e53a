"""`check --against`, where both engines are up and share a host."""

import json

import pytest

from gatekeeper.cli.endpoint_check import check_endpoint
from gatekeeper.cli.servers import Server
from gates.builtin.decode import Decode
from gates.client.endpoint import EndpointError
from gates.policy import Policy
from gates.results import Finding
from gates.timing.disturbances import disturbed
from gates.timing.readings import Reading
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


def spoiled():
    return Reading(findings=[disturbed("a sample overlapped someone else's request")])


def death():
    return Reading(findings=[Finding(code="server_error", message="it died", fatal=True)])


@pytest.mark.parametrize(("share", "verdict"), [(1, "passed"), (0.7, "rejected")])
@pytest.mark.parametrize("host", [lambda n: 0.99**n, lambda n: 1.5 if n > 8 else 1])
async def test_a_host_that_changes_its_speed_changes_both_sides(
    check, rounds, host, share, verdict
):
    sides = rounds(lambda is_baseline, n: reading(500 * host(n) * (1 if is_baseline else share)))
    assert (await check([DECODE]))["verdict"] == verdict
    assert sides == ["baseline", "serving"] * (len(sides) // 2)


@pytest.mark.parametrize("turn", range(3, 9))
@pytest.mark.parametrize("speed", [0.6, 0.75])
async def test_a_host_that_slows_between_two_turns_rejects_nobody(check, rounds, speed, turn):
    rounds(lambda is_baseline, n: reading(500 * (speed if n > turn else 1)))
    assert (await check([DECODE]))["verdict"] in ("passed", "inconclusive")


async def test_rounds_that_leave_it_undecided_are_followed_by_more(check, rounds):
    sides = rounds(lambda is_baseline, n: reading(500 if is_baseline or n > 20 else 460))
    assert (await check([DECODE]))["verdict"] == "passed" and len(sides) > 20


async def test_a_narrow_failure_is_followed_by_more_rounds(check, rounds):
    sides = rounds(lambda is_baseline, n: reading(500 if is_baseline or n > 20 else 445))
    assert (await check([DECODE]))["verdict"] in ("passed", "inconclusive") and len(sides) > 20


@pytest.mark.parametrize("side", [True, False], ids=["baseline", "candidate"])
async def test_a_side_that_is_disturbed_for_a_while_is_timed_afterwards(check, rounds, side):
    rounds(lambda is_baseline, n: spoiled() if is_baseline == side and n <= 12 else reading(500))
    assert (await check([DECODE]))["verdict"] == "passed"


@pytest.mark.parametrize("side", [True, False], ids=["baseline", "candidate"])
async def test_a_round_whose_partner_was_disturbed_is_not_compared(check, rounds, side):
    def take(is_baseline, number):
        if number <= 6:
            return reading(500)
        return spoiled() if is_baseline == side else reading(700)

    rounds(take)
    [measured] = (await check([DECODE]))["gates"][-1]["measurements"]
    assert measured["ratio"] == pytest.approx(1)


@pytest.mark.parametrize("side", ["baseline", "candidate"])
async def test_a_side_that_is_always_disturbed_is_the_one_that_is_named(check, rounds, side):
    rounds(lambda is_baseline, n: spoiled() if is_baseline == (side == "baseline") else reading(5))
    report = await check([DECODE])
    assert report["verdict"] == "inconclusive"
    assert ("in the candidate's turn" in report["reason"]) == (side == "candidate")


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
    report = await check([{"gate": "decay", "samples": 4}], flags, flags, zero_tolerance=strict)
    assert report["verdict"] == "error" and words in report["reason"]


@pytest.mark.parametrize(
    ("share", "verdict", "words"),
    [(1, "error", "The baseline could not be measured for second"), (0.5, "rejected", "decode")],
)
async def test_a_baseline_that_fails_ends_the_check_and_undoes_no_rejection(
    check, monkeypatch, share, verdict, words
):
    async def take_watched(gate, target, number):
        if gate.label == "second":
            raise EndpointError("it does not answer")
        return reading(500 if target.role == "baseline" else 500 * share)

    monkeypatch.setattr(Decode, "_take_watched", take_watched)
    report = await check([DECODE, DECODE | {"name": "second"}, "duplicate_calls"])
    assert report["verdict"] == verdict and words in report["reason"]
    assert "it does not answer" in report["gates"][-2]["summary"]
    assert report["gates"][-1]["status"] == "skipped"


async def test_the_gate_in_which_the_baseline_dies_keeps_the_candidates_findings(check, rounds):
    noted = reading(500)
    noted.findings.append(Finding(code="slow_spell", severity="warning", message="it stalled"))
    rounds(lambda is_baseline, n: death() if n == 5 else reading(500) if is_baseline else noted)
    report = await check([DECODE])
    assert report["verdict"] == "error"
    assert {each["message"] for each in report["gates"][-1]["findings"]} == {"it stalled"}


async def test_a_failure_that_waits_for_a_dead_baseline_is_no_rejection(check, monkeypatch):
    async def take_watched(gate, target, number):
        if gate.label == "second":
            raise EndpointError("it does not answer")
        return reading(500 if target.role == "baseline" else 250)

    monkeypatch.setattr(Decode, "_take_watched", take_watched)
    monkeypatch.setattr(Decode, "depends_on_host", False)  # so it takes no turns, as `speculation`
    assert (await check([DECODE, DECODE | {"name": "second"}]))["verdict"] == "error"


@pytest.mark.parametrize("last_round", [1, 7])
async def test_an_advisory_gate_says_that_its_baseline_died(check, rounds, last_round):
    rounds(lambda is_baseline, number: death() if number == last_round else reading(500))
    report = await check(["duplicate_calls", DECODE | {"advisory": True}])
    [result] = [each for each in report["gates"] if each["gate"] == "decode"]
    assert result["status"] == "error"
    assert result["summary"] == "the baseline could not be measured: it died"


async def test_a_candidate_that_dies_in_its_turn_is_rejected_at_once(check, rounds):
    sides = rounds(lambda is_baseline, number: reading(500) if is_baseline else death())
    report = await check([DECODE])
    assert report["verdict"] == "rejected" and "it died" in report["reason"]
    assert sides == ["baseline", "serving"]
