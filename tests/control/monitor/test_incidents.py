import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from gates.probes.single import ONE_CALL
from gates.target import user
from tests.support import until
from tests.support.receiver import receiver
from tests.support.rig import Rig
from tests.support.site import BASELINE, GOOD, ONLY_FIT, ending, scrape
from tests.support.world import recipe

LONG = {"messages": [user("Write a long one")], "max_tokens": 40}


@pytest.fixture
def told(site):
    """Returns the texts that a webhook has had."""
    with receiver() as (url, posts):
        site.config["webhooks"] = [{"url": url}]
        site.settings["router"]["sample"] = 1
        site.settings["heartbeat"] = "0.3s"
        yield lambda: [post.json["text"] for post in posts]


@pytest.fixture
def send(site):
    headers = {"User-Agent": "my-agent/1.2 (linux)"}
    with httpx.Client(base_url=site.lane_url, headers=headers, trust_env=False, timeout=90) as http:
        yield lambda body: http.post("/v1/chat/completions", json=body)


def incidents(site):
    return site.get("/lanes/agents/incidents")["items"]


def test_errors_are_one_incident_that_is_told_everywhere_and_outlasts_the_controller(
    site, told, send
):
    site.start()
    until(lambda: send(LONG) and site.lane()["health"]["recent"]["requests"], "a reading")
    site.fault_file.write_text("server_error:3")
    until(lambda: send(ONE_CALL.body(99)) and told(), "the webhook")

    (incident,), lane = incidents(site), site.lane()
    assert told() == [f"agents is FAILING. {incident['summary']}"] and told()[0] in site.log
    assert "requests failed, where" in lane["warnings"][0]
    assert "my-agent at 127.0.0.1 got" in incident["evidence"][1]
    metrics = scrape(f"{site.url}/metrics")
    assert metrics("gatekeeper_lane_incident", kind="failing") == [1]
    assert metrics("gatekeeper_live_error_ratio", of="recent")[0] > 0
    assert "last 15 min: errors" in site.cli("lanes").stdout
    site.fault_file.write_text("")
    assert site.post("/lanes/agents/recover")["incidents"], "nothing was restarted"
    check = site.finish(site.post("/lanes/agents/checks"))
    assert check["verdict"] == "rejected" and "requests failed" in check["reason"]

    site.kill()
    site.start()
    until(lambda: any("the incident is over" in each for each in told()), "its end")
    (ended,) = incidents(site)
    assert ended["id"] == incident["id"] and ended["ended_at"] and not site.lane()["warnings"]
    assert site.get("/lanes/agents/health")["clients"]["my-agent at 127.0.0.1"]["errors"] >= 5
    assert "failing" in site.cli("incidents").stdout


def test_a_hang_is_told_and_recover_restarts_it_with_no_second_proof(site, told):
    boot = site.start(probe_timeout="3s").engines()[0].boot
    site.fault_file.write_text("hang")
    until(told, "the webhook")
    assert told()[0].startswith("agents is HUNG.") and site.cli("lanes").returncode == 5
    doctor = site.cli("doctor", "--quick")
    assert doctor.returncode and "the lane is hung" in doctor.stdout

    with ThreadPoolExecutor() as pool:
        recovering = pool.submit(site.cli, "recover")
        until(lambda: any(each.boot != boot for each in site.engines()), "a new engine")
        until(lambda: "Waiting for the baseline" in str(site.lane()["recovery"]), "its steps")
        site.fault_file.write_text("")

    done = recovering.result()
    assert done.returncode == 0 and "known to hang, so it is restarted" in done.stderr
    assert site.log.index("known to hang") < site.log.index("Waiting for the baseline to start")
    assert [bool(each["ended_at"]) for each in incidents(site)] == [True]
    site.post("/lanes/agents/pause")
    assert site.cli("lanes").returncode == 3


@pytest.mark.parametrize("stream", [pytest.param(True, marks=pytest.mark.long), False])
def test_the_watch_undoes_a_promotion_that_has_become_slow(site, told, send, stream):
    (turn := site.folder / "turn").write_text("")
    site.settings["runtime"]["command"] += ["--sim-decode", "400", "--sim-tokens-per-chunk", "1"]
    site.start(promotion="auto", watch="1h")
    body = LONG | {"stream": stream}
    until(lambda: send(body) and site.lane()["health"]["usual"]["checked"] > 20, "a usual speed")
    promotion = site.canary(
        GOOD | {"args": {"set": {"sim-fault-file": str(turn)}}}, policy=ONLY_FIT
    )
    assert ending(promotion) == ("passed", "promoted")

    turn.write_text("slow")
    until(lambda: send(body) and incidents(site), "the incident")
    # The watch waits for a quiet host, which other tests may deny it for a while.
    until(
        lambda: send(body) and site.serving() == BASELINE and len(told()) == 4, "the rollback", 200
    )

    (incident,) = incidents(site)
    assert (
        site.get(f"/runs/{incident['run']}")["parent"] == promotion["id"] and incident["ended_at"]
    )
    assert any(each.startswith("agents is SLOW. Decode has fallen to") for each in told())
    news = f"agents was ROLLED BACK to {BASELINE}. good got worse while it was watched. Decode"
    assert any(each.startswith(news) for each in told())
    until(lambda: site.lane()["health"]["usual"]["decode"].get("0-8k", 0) > 200, "its usual speed")


def test_a_new_baseline_never_shows_the_last_ones_health_as_its_own(site, send):
    site.start(heartbeat="3s")
    passed = site.canary(GOOD, policy=ONLY_FIT)
    until(lambda: send(LONG) and site.lane()["health"]["usual"]["requests"], "some traffic")

    site.finish(site.approve(passed))

    assert not site.lane()["health"]["usual"]["requests"]


async def test_a_crash_of_someone_elses_engine_is_over_once_it_is_back(tmp_path):
    async with Rig(tmp_path, heartbeat=0.05, watch="1h") as rig:
        world = rig.world
        del world.engines[world.occupant.id]
        theirs = world.create("lane", recipe("simulated/theirs"))
        await rig.until(lambda: rig.ended, "its check")
        world.change(theirs.id, restarts=1, boot=time.time())

        await rig.until(
            lambda: any(e.kind == "down" and e.ended_at for e in rig.incidents), "its end"
        )
        assert world.occupant.id == theirs.id


def test_a_faulty_live_reply_is_pinned_and_then_rejects_a_candidate(site, told, send):
    secret, private = "sk-" + "a1b2" * 8, "the merger with Initech"
    turns = [
        user(f"{private}, OPENAI_KEY={secret}"),
        {"role": "assistant", "content": "Noted."},
    ] * 29
    request = ONE_CALL.body(99) | {"stream": True}
    request["messages"] = [*turns, *request["messages"]]
    site.settings["router"]["capture"] = 5
    site.start().fault_file.write_text("duplicate_call")
    send(request)
    site.fault_file.write_text("")
    (reply,) = until(lambda: site.get("/lanes/agents/flagged")["items"], "the flagged reply")
    assert (reply["client"], reply["turn"]) == ("my-agent at 127.0.0.1", 30)
    assert "duplicate_call" in site.cli("flagged").stdout
    assert "reply: get_weather(" in site.cli("flagged", reply["id"]).stdout
    assert "at turn 30" in site.cli("pin", reply["id"]).stdout

    repeats = site.canary(
        GOOD | {"args": {"set": {"sim-fault": "duplicate_call"}}}, policy=ONLY_FIT
    )
    assert repeats["verdict"] == "rejected" and f"pinned case {reply['id']}" in repeats["reason"]
    sound = site.canary(GOOD, policy=ONLY_FIT)
    assert sound["verdict"] == "passed" and "a fault in 0 of 6" in sound["gates"][-1]["summary"]

    state, link = site.folder / ".gatekeeper", repeats["gates"][1]["findings"][0]["evidence"]
    assert "get_weather" in site.get(link)["response"]
    viewer = site.post("/tokens", {"name": "v", "role": "viewer"})["token"]
    for path, status in ((link.removeprefix("/api/v1"), 404), ("/lanes/agents/flagged", 403)):
        assert (
            site.http.get(path, headers={"Authorization": f"Bearer {viewer}"}).status_code == status
        )
    whole = json.dumps(site.get(f"/lanes/agents/flagged/{reply['id']}"))
    assert whole.count(private) == 29 and secret not in whole
    for file in (*state.glob("gatekeeper.db*"), site.folder / "controller.log"):
        assert private.encode() not in file.read_bytes()
    assert site.cli("unpin", reply["id"]).returncode == 0
    assert (
        "No reply" in site.cli("unpin", "../journal").stderr + site.cli("unpin", reply["id"]).stderr
    )
