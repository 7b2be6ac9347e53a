"""The doctor's checks of what a trial costs the lane's clients."""

from contextlib import suppress

from gatekeeper import app
from gatekeeper.config.file import Config
from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.measuring.outage import add_up, ask_pace, require_fits
from gatekeeper.control.measuring.patience import impatient_clients
from gatekeeper.control.measuring.targets import capacity_of
from gatekeeper.host.gpus import read_gpus, unknown_gpus
from gatekeeper.runtimes.base import Runtime, RuntimeFailure
from gatekeeper.setup.diagnosis import Diagnosis
from gates.client.endpoint import Endpoint
from gates.common.units import duration
from gates.judging import GateRun
from gates.policy import load_policy


async def spare(runtime: Runtime, lane: LaneConfig) -> Diagnosis:
    assert lane.spare
    try:
        await runtime.observe()
    except RuntimeFailure as failure:
        cause, _, fix = str(failure).partition(". ")
        return Diagnosis("spare", "failed", cause, f"{fix} Until then a run needs --swap.".strip())
    if runtime.capabilities.local and (unknown := unknown_gpus(lane.spare.gpus, read_gpus())):
        problem = f"this machine has no GPU {unknown[0]}"
        return Diagnosis("spare", "failed", problem, "Correct `spare.gpus`.")
    return Diagnosis("spare", "passed", "it answers, so trials leave the lane open")


async def patience(
    config: Config, name: str, engine: Endpoint, baseline: EngineRecord
) -> Diagnosis:
    """Estimates a canary's outage, and says which clients would not outlast it."""
    lane, runtime, log = config.lanes[name], app.build_runtime(config, name), ""
    runs = [GateRun(gate) for gate in load_policy(lane.policy, config.folder).gates]
    with suppress(RuntimeFailure):
        for instance in await runtime.observe():
            if instance.role == "lane":
                log = await runtime.logs(instance.id, start=True)
    if pace := await ask_pace(engine, lane):
        pace.capacity = capacity_of(baseline.recipe, log)
        pace.longest_served = int((await engine.metrics()).longest_prompt or 0)
    start = baseline.boot_seconds or baseline.recipe.profile.start_seconds(log)
    outage = add_up(lane, runs, pace, start, trials=1)
    try:
        require_fits(outage)
    except Stop as stop:
        return Diagnosis("outage", "failed", f"a canary would end as error: {stop}")
    if warning := impatient_clients(lane.router, outage):
        return Diagnosis("outage", "warning", *warning.replace("An", "an", 1).rsplit(". ", 1))
    covered = "the fallback answers" if lane.router.fallback else "common clients outlast it"
    return Diagnosis("outage", "passed", f"about {duration(round(outage.most))}, and {covered}")
