import httpx
import pytest

from gatekeeper.control.measuring.attempts import loosened
from gatekeeper.control.measuring.capture import PinnedCapture
from tests.support import until
from tests.support.evaluations import external, policy_file, weather_request, write_lines
from tests.support.site import GOOD, Site, ending, faulty

REPLAY = {"gates": [{"gate": "replay", "limit": 8, "max_fault_rise": 0.2, "max_call_change": 0.2}]}
JUDGE = {"gate": "judge", "model": "wise", "prompts": ["Why?"], "advisory": False}


@pytest.fixture(scope="module")
def lane(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    policy_file(site.folder, external(), "quiz.yaml")
    policy_file(site.folder, external(image="harness:1"), "boxed.yaml")
    policy_file(site.folder, JUDGE | {"url": site.lane_url}, "own.yaml")
    site.settings["router"] |= {"sample": 1, "capture": 12}
    try:
        yield site.start(allow_policies=["quiz.yaml", "boxed.yaml", "own.yaml"])
    finally:
        site.close()


def submitted(site, gate, **more):
    return policy_file(site.folder, gate | more, "mine.yaml").model_dump(mode="json")


def test_a_token_may_run_only_what_the_config_allows(lane):
    write_lines(lane.folder / "private.jsonl", [weather_request(1)])
    for gate in (
        external(["touch", "pwned"]),
        external(pass_env=["GATEKEEPER_TOKEN"]),
        external(env={"PYTHONPATH": "/tmp"}),
        external(image="harness:1", mounts=["/:/host"]),
        JUDGE | {"url": lane.lane_url, "key_env": "GATEKEEPER_TOKEN"},
        JUDGE | {"url": lane.engine_url},
        {"gate": "replay", "file": "private.jsonl"},
    ):
        for route, body in (("candidates", GOOD), ("checks", {})):
            body = body | {"policy": submitted(lane, gate)}
            refusal = lane.http.post(f"/lanes/agents/{route}", json=body)
            assert refusal.is_client_error and "allow_policies" in refusal.text

    run = lane.canary(faulty("wrong_text"), policy=submitted(lane, external(), max_drop=0.2))

    assert ending(run) == ("rejected", "restored") and "quiz 0.0%, worse" in run["reason"]


def test_what_cannot_work_is_said_before_the_drain(lane):
    for policy, words in (
        (submitted(lane, external(image="harness:1")), "needs a Docker lane"),
        (submitted(lane, JUDGE, url=lane.lane_url), "its judge is this lane"),
    ):
        run = lane.canary(GOOD, policy=policy)
        assert ending(run) == ("error", "untouched") and words in run["reason"]
        assert not run["offline_seconds"]


def test_both_sides_get_the_same_captured_requests_and_none_is_stored(lane):
    def check():
        return lane.finish(lane.post("/lanes/agents/checks", {"policy": REPLAY}))

    def live_requests(**more):
        before = set(capture.glob("*.json"))
        for number in range(12):
            body = weather_request(number, **more) | {"model": "agent"}
            httpx.post(f"{lane.lane_url}/v1/chat/completions", json=body, trust_env=False)
        until(lambda: len(set(capture.glob("*.json")) - before) == 12, "the capture")

    state = lane.folder / ".gatekeeper"
    capture = state / "lanes/agents/router/capture"
    assert "captured no request" in check()["reason"]
    live_requests(stream=True)
    assert check()["verdict"] == "passed"
    live_requests(tools=None)  # these would show no fault

    run = lane.canary(faulty("duplicate_call"), policy=REPLAY)

    assert run["reason"].startswith("The replay gate failed: duplicate_call rose from 0.0% to 100")
    assert "Measuring the baseline" not in lane.http.get(f"/runs/{run['id']}/events").text
    stored = b"".join(path.read_bytes() for path in state.glob("gatekeeper.db*"))
    assert b"duplicate_call rose" in stored and b"Town" not in stored
    assert (state / "lanes/agents/replay-8.jsonl").stat().st_mode & 0o077 == 0


def test_an_approval_tells_of_looser_settings_without_quoting_data():
    def policy(word):
        judge = {"gate": "judge", "url": "http://judge/v1", "model": "m"}
        return {"gates": [judge | {"prompts": [f"{word} {number}" for number in range(40)]}]}

    assert list(loosened(policy("a"), policy("b"))) == [
        "judge.prompts changed, so earlier samples no longer count"
    ]
    assert not list(loosened(policy("a"), policy("a")))


def test_an_advisory_gate_that_cannot_measure_stops_nothing(lane):
    run = lane.canary(GOOD, policy=submitted(lane, external(image="harness:1"), advisory=True))
    assert ending(run) == ("passed", "restored")
    assert run["gates"][1]["status"] == "error" and "Docker lane" in run["gates"][1]["summary"]


def test_two_replays_of_the_capture_leave_each_others_requests_alone(tmp_path):
    (tmp_path / "router" / "capture").mkdir(parents=True)
    for number in range(20):
        write_lines(tmp_path / "router" / "capture" / f"{number}.json", [weather_request(number)])
    (expired := tmp_path / "replay.jsonl").write_text("")
    capture = PinnedCapture(tmp_path, max_age=0)

    first = capture.pin(5).read_text()

    assert len(capture.pin(10).read_text().splitlines()) == 10
    assert capture.pin(5).read_text() == first and not expired.exists()
