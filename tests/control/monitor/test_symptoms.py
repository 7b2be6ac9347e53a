from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from benchmarks.incidents import HOUR, SICKNESSES, incidents_of
from gatekeeper.checker.timing import decode_rates
from gatekeeper.control.monitor.incidents import Incidents
from gatekeeper.control.monitor.readings import Reading
from gatekeeper.control.monitor.symptoms import Symptoms
from gatekeeper.control.monitor.usual import Usual
from gatekeeper.records.health import LiveReply, Symptom
from gates.engine.metrics import EngineMetrics


class Lane:
    def __init__(self, previous=None, factor=1):
        self.symptoms = Symptoms(Usual(), previous.symptoms.usual if previous else Usual(), factor)
        self.clock = count(0, 30)

    def serve(self, beats=1, replies=4, errors=0, counters=None, **facts):
        """Returns the kinds of symptom after so many heartbeats."""
        facts = {"client": "one", "depth": 20_000, "tokens": 300, "unstalled": 72} | facts
        for _ in range(beats):
            served = [LiveReply(decode=facts["unstalled"], **facts) for _ in range(replies)]
            clients = {"one": (replies + errors, errors)} if replies + errors else {}
            reading = Reading(next(self.clock), clients, served, EngineMetrics(**counters or {}))
            found = self.symptoms.add(reading)
        return [each.kind for each in found]


@pytest.fixture
def lane():
    (lane := Lane()).serve(5)
    return lane


def test_a_healthy_day_of_bursts_raises_nothing():
    incidents, requests = incidents_of(seed=0, days=1)
    assert requests > 500 and not incidents


@pytest.mark.parametrize("sickness", SICKNESSES)
def test_each_sickness_of_that_lane_is_found(sickness):
    ((incident, *_),), _ = incidents_of(0, days=2, sickness=sickness, sick_from=14 * HOUR)
    slows_it = sickness in ("cache_misses", "low_acceptance")  # and that may show first
    assert incident.kind == sickness or (slows_it and incident.kind == "slow")


def test_speed_is_compared_at_its_depth_and_load(lane):
    assert lane.serve(5, depth=150_000, unstalled=25) == []
    assert lane.serve(5, load=8, unstalled=15) == []
    assert lane.serve(2, unstalled=25) == ["slow"]
    assert lane.serve(50, replies=0) == ["slow"], "an idle lane shows no recovery"
    assert lane.serve(50, unstalled=25) == ["slow"], "a symptom does not become usual so soon"
    assert lane.serve(1) == []


def test_a_load_that_the_slowness_itself_has_caused_does_not_hide_it(lane):
    assert lane.serve(2, load=4, unstalled=7) == ["slow"]


def test_a_new_baseline_is_held_to_the_last_one_less_what_its_canary_measured(lane):
    assert Lane(lane).serve(2, unstalled=20) == ["slow"]
    assert Lane(lane, factor=0.3).serve(20, unstalled=20) == []


def test_a_day_of_the_same_symptom_becomes_usual(lane):
    assert lane.serve(2, unstalled=20) == ["slow"]
    lane.serve(10, unstalled=20)
    lane.clock = count(100_000, 30)
    assert lane.serve(10, unstalled=20) == []
    assert lane.serve(2, unstalled=2) == ["slow"]


def test_a_gradual_decay_shows_and_a_restart_that_cures_nothing_hides_nothing(lane):
    assert [lane.serve(unstalled=72 * 0.994**beat) for beat in range(200)][-1] == ["slow"]
    (young := Lane()).serve(3)
    for _ in range(5):
        assert [young.serve(replies=1, unstalled=7) for _ in range(8)][-1] == ["slow"]
        young.symptoms.forget()


def test_a_longer_draft_is_no_lost_acceptance():
    (old := Lane()).serve(5, counters={"drafts": 400, "drafted": 400, "accepted": 350})
    new = Lane(old)
    assert new.serve(5, counters={"drafts": 400, "drafted": 6000, "accepted": 900}) == []
    assert new.serve(2, counters={"drafts": 400, "drafted": 6000, "accepted": 9}) == [
        "low_acceptance"
    ]


def test_hits_that_were_counted_long_before_their_replies_ended_are_no_misses():
    (lane := Lane()).serve(5, repeated=19_000, counters={"cache_hits": 75_000})
    lane.serve(replies=0, counters={"cache_hits": 150_000, "generated": 1})
    lane.serve(3, replies=0, counters={"cache_hits": 0, "generated": 1})
    assert lane.serve(replies=8, repeated=19_000, seconds=130, counters={"cache_hits": 0}) == []


def test_a_stall_is_left_out_of_a_rate_and_a_call_that_was_held_back_is_not():
    steady = [(number / 72, 200) for number in range(100)]
    assert decode_rates(101, [*steady, (10, 200)]) == pytest.approx((10, 72), rel=0.02)
    assert decode_rates(400, [*steady, (400 / 72, 1400)]) == pytest.approx((72, 72), rel=0.02)


def test_first_tokens_count_only_where_nothing_else_could_delay_them():
    warm = {"repeated": 19_500, "first_token": 0.4}
    (lane := Lane()).serve(5, **warm)
    assert (
        lane.serve(5, first_token=20)
        == lane.serve(5, **warm | {"load": 3, "first_token": 60})
        == []
    )
    assert lane.serve(2, **warm | {"first_token": 20}) == ["slow"]


def test_new_sessions_are_no_lost_cache():
    (lane := Lane()).serve(5, repeated=19_000, counters={"cache_hits": 75_000})
    assert lane.serve(20, repeated=0, counters={"cache_hits": 0}) == []
    assert lane.serve(5, repeated=19_000) == [], "an engine that does not count them"
    assert lane.serve(3, repeated=19_000, counters={"cache_hits": 0}) == ["cache_misses"]


def test_errors_count_from_a_baselines_first_requests_and_pass_with_time():
    lane = Lane()
    assert lane.serve(1, errors=3) == []
    assert lane.serve(1, errors=3) == ["failing"]
    assert lane.serve(31, replies=0) == []


def test_one_session_that_goes_wrong_and_a_waived_fault_are_no_sick_lane(lane):
    assert lane.serve(20, faults=["bad_arguments"], session="one") == []
    assert lane.serve(20, faults=["hazard"]) == []
    lane.symptoms.ignored_faults = {"markup_leak"}
    assert lane.serve(20, faults=["markup_leak"]) == []
    assert lane.serve(2, faults=["duplicate_call"]) == ["faulty"]


def test_symptoms_that_come_and_go_are_one_incident_which_is_told_again_only_if_worse():
    told, start = [], datetime(2026, 1, 1, tzinfo=UTC)
    incidents = Incidents("a", 30, lambda _: None, lambda each: told.append(each.model_copy()))
    slow, failing = Symptom("slow", "Slow."), Symptom("failing", "Failing.", ("A client.",))
    beats = [[slow], [], [], [slow], [slow, failing], [slow], [failing], *[[]] * 11]
    for number, symptoms in enumerate(beats):
        incidents.update(symptoms, "model", start + timedelta(seconds=30 * number))

    assert [each.sentence for each in told] == [
        "a is SLOW. Slow.",
        "a is FAILING. Failing.",
        "a: the incident is over, after 3 min 30 s. It was: Failing.",
    ]
    assert len({each.id for each in told}) == 1
    assert told[-1].evidence == ["00:00:00 UTC: Slow.", "00:02:00 UTC: Failing.", "A client."]
