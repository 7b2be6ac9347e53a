import asyncio
import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from gatekeeper.automation.schedules import CrontabTrigger, Schedules
from gatekeeper.config.cron import Schedule
from gatekeeper.records.runs import now
from tests.support import until
from tests.support.site import GOOD, ending, faulty, scrape

PATH = "/lanes/agents/schedules"
FRIDAY = datetime(2027, 1, 1, 12, tzinfo=UTC)


def daily(hours_ago):
    moment = now() - timedelta(hours=hours_ago)
    return f"{moment.minute} {moment.hour} * * *"


def sleep_through_three_days(site):
    site.kill()
    file = site.folder / ".gatekeeper" / "schedules.json"
    stored = json.loads(file.read_text())
    for entry in stored["schedules"]:
        entry["handled"], entry["last"] = (now() - timedelta(days=3)).isoformat(), None
    file.write_text(json.dumps(stored))
    site.start()
    until(lambda: all(each["last"] for each in site.get("/schedules")["items"]))
    return {each["name"]: each["last"]["result"] for each in site.get("/schedules")["items"]}


@pytest.mark.long
def test_missed_firings_run_once_if_they_still_may_and_an_unchanged_candidate_is_skipped(site):
    site.start(
        schedules={"check": {"cron": daily(6)}, "late": {"cron": daily(6), "candidate": GOOD}}
    )
    (site.folder / "bad.json").write_text(json.dumps(faulty("duplicate_call")))
    added = site.cli("schedule", "add", "fresh", daily(0.1), "--candidate", "bad.json", "--json")
    assert len(json.loads(added.stdout)["next"]) == 3
    assert site.http.delete(f"{PATH}/check").status_code == 409

    assert sleep_through_three_days(site) == {
        "check": "started",
        "late": "missed",
        "fresh": "started",
    }

    runs = {run["schedule"]: site.finish(run) for run in site.get("/runs")["items"]}
    assert len(site.get("/runs")["items"]) == 2
    assert ending(runs["check"]) == ("passed", "untouched") and not runs["check"]["offline_seconds"]
    assert ending(runs["fresh"]) == ("rejected", "restored")

    assert sleep_through_three_days(site)["fresh"] == "unchanged"
    metric = scrape(f"{site.url}/metrics")
    assert metric("gatekeeper_schedule_missed", schedule="late") == [1]
    assert metric("gatekeeper_schedule_missed", schedule="fresh") == [0]
    assert metric("gatekeeper_schedule_last_success_timestamp_seconds", schedule="check")[0] > 0
    assert site.cli("schedule", "remove", "fresh").returncode == 0
    assert "fresh" not in site.cli("schedule", "list").stdout


def test_a_canary_waits_for_its_window_and_its_schedule_does_not_stack_up(site):
    schedule = {"cron": daily(0.1), "candidate": GOOD}
    site.start(windows=[{"cron": daily(12), "duration": "1h"}], schedules={"nightly": schedule})

    assert sleep_through_three_days(site) == {"nightly": "started"}
    assert sleep_through_three_days(site) == {"nightly": "skipped"}
    assert ending(site.finish(site.post("/lanes/agents/checks"))) == ("passed", "untouched")
    assert ending(site.canary(GOOD, now=True)) == ("passed", "restored")

    (waiting,) = [run for run in site.get("/runs")["items"] if run["schedule"]]
    assert waiting["phase"] == "queued" and waiting["not_before"] > now().isoformat()
    site.kill()
    site.start(windows=[{"cron": daily(0.1), "duration": "1h"}])
    assert ending(site.finish(waiting)) == ("passed", "restored")


@pytest.mark.fault("The clock runs ahead, and is put back")
@pytest.mark.parametrize("restart", [False, True])
async def test_a_schedule_goes_on_after_the_clock_has_run_ahead(
    tmp_path, restart, time_machine, monkeypatch
):
    monkeypatch.setattr("gatekeeper.automation.schedules.CLOCK_SECONDS", 0.02)
    today, checks = now(), asyncio.Queue()

    async def check(*_):
        checks.put_nowait(now())
        return SimpleNamespace(id="1")

    service = SimpleNamespace(
        lane_names=["agents"], waiting_lanes=[], live_runs=lambda lane: [], check=check
    )

    async def start():
        schedules = Schedules(service, tmp_path / "schedules.json", None)
        schedules.declare({"agents": SimpleNamespace(schedules={"a": Schedule(cron="@hourly")})})
        running = asyncio.create_task(schedules.run())
        await asyncio.sleep(0)
        return running

    running = await start()
    time_machine.move_to(today + timedelta(days=400))
    assert await asyncio.wait_for(checks.get(), 30) > today + timedelta(days=399)
    time_machine.move_to(today)
    if restart:
        running.cancel()
        running = await start()
    while checks.empty() and now() < today + timedelta(days=10):
        time_machine.shift(timedelta(hours=1))
        await asyncio.sleep(0.1)
    running.cancel()
    assert checks.get_nowait() < today + timedelta(days=10)


async def test_a_firing_waits_for_its_lane_to_be_adopted(tmp_path):
    checks = []

    async def check(lane, *_):
        checks.append([*service.waiting_lanes])
        return SimpleNamespace(id="1")

    service = SimpleNamespace(waiting_lanes=["agents"], live_runs=lambda lane: [], check=check)
    schedules = Schedules(service, tmp_path / "schedules.json", None)
    schedules.declare({"agents": SimpleNamespace(schedules={"a": Schedule(cron="@hourly")})})
    asyncio.get_running_loop().call_soon(service.waiting_lanes.clear)

    await schedules.fire("agents/a")

    assert checks == [[]]


@pytest.mark.parametrize(
    ("cron", "days"),
    [("0 0 * * 0", [3, 10, 17]), ("0 0 * * 7", [3, 10, 17]), ("0 0 5 * mon", [4, 5, 11])],
)
def test_the_trigger_reads_days_as_crontab_does(cron, days):
    trigger, moment, fired = CrontabTrigger(Schedule(cron=cron)), FRIDAY, []
    for _ in days:
        moment = trigger.get_next_fire_time(moment, moment)
        fired.append(moment.day)
    assert fired == days
