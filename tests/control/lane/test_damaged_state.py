"""Every state file empty, cut and zeroed: it is rebuilt or named, and the lane keeps serving."""

import json
from fnmatch import fnmatch

import httpx
import pytest

from gatekeeper.common.disk import read_token
from tests.support.ports import spare_port
from tests.support.site import BASELINE, GOOD, ONLY_FIT, SLOW, ending

DAMAGES = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: min(len(data) // 3, 5000)],
    "zeroed": lambda data: bytes(len(data)),
}
# The controller will not start without these, since it would forget what nothing else knows.
IRREPLACEABLE = ["lanes/agents/journal.json", "tokens.json", "schedules.json", "gatekeeper.db"]
SOME_OTHERS = """token session-key sessions.json outbox/*.json lanes/agents/passed/*.json
lanes/agents/jobs/*.json lanes/agents/policies/*.json
lanes/agents/engines/configured lanes/agents/engines/*/record.json
lanes/agents/engines/*/pid lanes/agents/router/control-address lanes/agents/router/token
lanes/agents/router/state.json lanes/agents/router/memory.json""".split()
NEXT = {"name": "next", "model": "simulated/next"}


def fill(site):
    """Leaves a promotion serving and one file of every kind, and returns two unused runs."""
    site.config["webhooks"] = [{"url": f"http://127.0.0.1:{spare_port()}/nobody"}]
    site.start(policy="fit.json", windows=[{"cron": "0 0 29 2 *", "duration": "1m"}])
    first = site.canary(GOOD, now=True)
    site.finish(site.post(f"/runs/{first['id']}/approve", {"now": True}))
    passed, queued = site.canary(NEXT, now=True), site.submit(NEXT)
    site.post("/tokens", {"name": "ci", "role": "viewer"})
    httpx.post(f"{site.url}/sign-in", data={"token": site.env["GATEKEEPER_TOKEN"]})
    (site.folder / ".gatekeeper/token").write_text("a-first-token-of-the-usual-length\n")
    site.serving()
    return passed, queued


@pytest.mark.fault("Every state file is empty, cut or zeroed")
@pytest.mark.parametrize(
    "damage",
    ["cut", *(pytest.param(each, marks=pytest.mark.crashes) for each in ("empty", "zeroed"))],
)
def test_every_file(site, damage, request):
    state = site.folder / ".gatekeeper"
    (site.folder / "fit.json").write_text(json.dumps(ONLY_FIT))
    passed, queued = fill(site)
    site.process.terminate()
    site.process.wait(60)
    files = {str(path.relative_to(state)): path for path in state.rglob("*") if path.is_file()}
    assert all(any(fnmatch(name, each) for name in files) for each in SOME_OTHERS), files

    for name in IRREPLACEABLE:
        whole = (path := files.pop(name)).read_bytes()
        path.write_bytes(DAMAGES[damage](whole))
        if not (name.endswith(".db") and damage == "empty"):  # to SQLite that is a new database
            refused = site.cli("serve")
            assert refused.returncode == 2 and path.name in refused.stderr
        assert site.serving() == GOOD["model"]
        path.write_bytes(whole)
    for path in files.values():
        path.write_bytes(DAMAGES[damage](path.read_bytes()))

    del site.env["GATEKEEPER_TOKEN"]
    site.launch()
    site.http.headers["Authorization"] = f"Bearer {read_token(state / 'token')}"
    site.await_state("serving")
    assert site.serving() == GOOD["model"] and len(read_token(state / "token")) > 32
    assert httpx.post(f"{site.url}/sign-in", data={"token": ""}).status_code == 401
    assert httpx.get(f"{site.url}/metrics").status_code == 200
    refusal = site.http.post(f"/runs/{passed['id']}/approve")
    assert refusal.status_code == 409 and "damaged" in refusal.text
    assert ending(site.finish(queued)) == ("aborted", "untouched")
    assert site.finish(site.post("/lanes/agents/rollback"))["outcome"] == "promoted"
    assert "Traceback" not in site.log
    request.node.user_properties.append(("times", len(files) + len(IRREPLACEABLE)))


@pytest.mark.fault("State files are zeroed during a trial")
def test_during_a_trial(site):
    run = site.reach(site.start().submit(SLOW), "gating")
    for path in (site.folder / ".gatekeeper/lanes").rglob("*"):
        if path.is_file() and path.name != "log":
            path.write_bytes(bytes(path.stat().st_size))

    site.post(f"/runs/{run['id']}/cancel")

    assert ending(site.finish(run)) == ("aborted", "restored")
    assert site.serving() == BASELINE and len(site.engines()) == 1


def test_a_damaged_marker_undoes_no_promotion_after_a_reboot(site):
    site.start().promote(GOOD | {"policy": ONLY_FIT})
    site.kill()
    site.cli("stop")
    (site.folder / ".gatekeeper/lanes/agents/engines/configured").write_text("")
    assert site.start().serving() == GOOD["model"]
