"""Made-up runs for a lane's database, for pages that need a past."""

import random
from datetime import timedelta

from gatekeeper.common.disk import private_folder
from gatekeeper.config.file import load_config
from gatekeeper.records.runs import EngineSummary, Run, now
from gatekeeper.store.database import Database
from gatekeeper.store.store import Store
from gates.results import GateResult, Measurement


def past_run(hours_ago, gates=(), kind="check", verdict="passed", **more):
    at = now() - timedelta(hours=hours_ago)
    facts = {"baseline": EngineSummary(name="base", sha256="0" * 64), "outcome": "untouched"} | more
    times = {"created_at": at, "started_at": at, "finished_at": at}
    return Run(
        lane="agents",
        kind=kind,
        actor="cron",
        phase="done",
        verdict=verdict,
        gates=list(gates),
        **times,
        **facts,
    )


def measured(gate, name, unit, value, status="passed", **more):
    taken = Measurement(name=name, unit=unit, better="higher", candidate=value, **more)
    return GateResult(
        gate=gate, status=status, summary=f"{name} is {value:.0f}", measurements=[taken]
    )


def a_month():
    """Returns a check every six hours, of which the last three fail, and one promotion."""
    dice, runs = random.Random(1), []
    for hours in range(720, 0, -6):
        if hours == 240:
            newer = EngineSummary(name="<b>newer</b>", sha256="1" * 64)
            runs.append(past_run(241, kind="promotion", outcome="promoted", candidate=newer))
        rate = dice.gauss(72 if hours > 240 else 81, 0.8)
        gates = [
            measured("duplicate_calls", "right answers", "%", 100),
            measured(
                "decode", "prose decode", "tokens/s", rate, baseline=72, ratio=rate / 72, limit=0.9
            ),
            measured(
                "prefill",
                "prefill at 2k",
                "tokens/s",
                999.7 if hours < 30 else dice.gauss(1000, 15),
            ),
        ]
        if failed := hours <= 18:
            gates[0] = GateResult(gate="duplicate_calls", status="failed", summary="sent it twice")
        runs.append(past_run(hours, gates, verdict="rejected" if failed else "passed"))
    return runs


def remember(site, runs):
    site.write()
    config = load_config(site.file)
    private_folder(config.state)
    database = Database(config.database_url).open()
    for saving in [Store(database).save_run(run) for run in runs]:
        saving.result()
    database.close()
