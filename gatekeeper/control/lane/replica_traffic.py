"""Keeps a lane open on some of its replicas, while a job changes the others."""

import asyncio
import time
from collections.abc import Iterable

from gatekeeper.control.errors import Stop
from gatekeeper.control.lane.drain import await_idle
from gatekeeper.control.lane.lane import Lane
from gatekeeper.control.lane.reporter import Reporter
from gatekeeper.runtimes.base import Instance

ANSWER_SECONDS = 10
POLL_SECONDS = 0.05


def can_roll(lane: Lane, engine: Instance | None) -> bool:
    """Tells whether other replicas would serve while one is changed."""
    is_whole = engine and engine.running and not lane.journal.state.degraded
    return bool(is_whole and engine and len(engine.replicas) > 1)


async def begin_roll(lane: Lane, reporter: Reporter, run_id: str) -> None:
    """Takes the lane for a run, and has the router address its replicas one by one."""
    if warning := await lane.look_for_bypass():
        reporter.plan(warning)
    reporter.phase("draining")
    replicas = await lane.replicas.observe()
    lane.journal.begin(run_id, rolls=True)
    await serve_from(lane, [each.url for each in replicas])


async def serving_urls(lane: Lane) -> list[str]:
    return (await lane.router.ensure()).replicas


async def serve_from(lane: Lane, urls: Iterable[str]) -> None:
    """Has the router send clients to these replicas alone."""
    wanted, deadline = list(urls), time.monotonic() + ANSWER_SECONDS
    # The router asks no replica again that it has lost, until that has been off its list.
    await lane.router.command(replicas=[url for url in await serving_urls(lane) if url in wanted])
    await lane.router.command(replicas=wanted)
    while missing := set(wanted) - set(await serving_urls(lane)):
        if time.monotonic() > deadline:
            fix = "Give it a route to pods and this release, or take the lane offline with --swap."
            raise Stop(
                "error", f"The router cannot reach the replica at {min(missing)}.", advice=fix
            )
        await asyncio.sleep(POLL_SECONDS)


async def drain_replica(lane: Lane, reporter: Reporter, replica: Instance) -> None:
    """Takes clients off a replica, and returns once nothing is in flight there."""
    serving = await serving_urls(lane)
    if not (others := [url for url in serving if url != replica.url]):
        raise Stop("aborted", f"No replica but {replica.id} serves, so it cannot be spared.")
    reporter.note(f"Draining the replica {replica.id}, while the others serve.")
    await serve_from(lane, others)
    urls = [replica.url] if replica.url in serving else []  # one that never served may hang
    await await_idle(lane, urls, lambda router: router.at_other_replicas)
