import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from gates.policy import Policy
from tests.store.keep_release import SETTINGS
from tests.support import DATA, until
from tests.support.site import GOOD, scrape

RELEASES = [
    pytest.param(path, id=path.stem, marks=[pytest.mark.postgres] * ("postgresql" in path.stem))
    for path in sorted((DATA / "released").glob("*.json"))
]


def holds(now, then):
    """A later release may add fields, and nothing else."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def by_watch(run):
    return (run["kind"], run["actor"]) == ("check", "watch")


@pytest.mark.parametrize("release", RELEASES)
def test_what_a_release_stored_opens_whole(site, release, request):
    kept, state = json.loads(release.read_text()), site.folder / ".gatekeeper"
    for name, text in kept["files"].items():
        (state / name).parent.mkdir(parents=True, exist_ok=True)
        (state / name).write_text(text)
    stored = json.loads((state / "schedules.json").read_text())
    for schedule in stored["schedules"]:  # or it would catch up on each leap day since
        schedule["handled"] = datetime.now(UTC).isoformat()
    (state / "schedules.json").write_text(json.dumps(stored))
    if "postgresql" in release.stem:
        site.config["database"] = request.getfixturevalue("postgres").new_database()
        with psycopg.connect(site.config["database"]) as database:
            database.execute("\n".join(kept["sql"]))
    else:
        with closing(sqlite3.connect(state / "gatekeeper.db")) as database:
            database.executescript("\n".join(kept["sql"]))
    queued, *ended = kept["answers"]["/runs"]["items"]
    queued.pop("not_before")

    site.start(serving=False, **SETTINGS).await_state("paused")
    # The engine of that day is gone, so the config's has taken its place, and the watch checks it.
    (check,) = until(lambda: [*filter(by_watch, site.get("/runs")["items"])], "its check")
    site.finish(check)

    for path, answer in kept["answers"].items():
        now = site.get(path)
        if path == "/runs":
            now["items"] = [run for run in now["items"] if run["id"] != check["id"]]
        if path.endswith("/incidents"):
            now["items"] = [each for each in now["items"] if each["kind"] != "changed"]
        assert holds(now, answer), path
        if path.startswith("/policies/"):
            assert holds(Policy(**answer).model_dump(mode="json"), answer)
    for run in ended:
        if run["kind"] == "canary":  # its samples still mean the same to their gates
            policy = site.get(f"/policies/{run['policy']['sha256']}")
            again = site.post(f"/runs/{run['id']}/rejudge", {"policy": policy})
            assert again["verdict"] == run["verdict"], again
    assert (site.lane()["queue"], site.lane()["previous"]["name"]) == ([queued["id"]], "good")
    assert [each["name"] for each in site.get("/schedules")["items"]] == ["leap"]
    assert site.http.get("/lanes", headers={"Authorization": f"Bearer {kept['token']}"}).is_success
    assert sum(scrape(f"{site.url}/metrics")("gatekeeper_runs_total")) == len(ended) + 1
    again = site.http.post(
        "/lanes/agents/candidates", json=GOOD, headers={"Idempotency-Key": "kept"}
    )
    assert again.json()["id"] == queued["id"]
    assert site.finish(site.post("/lanes/agents/checks"))["verdict"] == "passed"
