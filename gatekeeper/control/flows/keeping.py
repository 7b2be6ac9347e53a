"""Leaves a trial up after its gates, for an operator to look at."""

import asyncio
import time
from contextlib import suppress
from datetime import timedelta

from gatekeeper.control.lane.slot import Slot
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.records.runs import Kept, now
from gatekeeper.runtimes.base import Instance, exit_reason
from gates.checks.reproducer import curl
from gates.client.endpoint import EndpointError
from gates.common.units import duration
from gates.target import user

POLL_SECONDS = 1


async def keep_up(slot: Slot, record: Recorder, trial: Instance, seconds: float) -> None:
    """Returns when its time is over, when it is released, or when it has ended by itself."""
    model = None
    with suppress(EndpointError):
        async with slot.lane.direct(trial.recipe, trial.url) as endpoint:
            model = (await endpoint.models())[0].name
    if not model or seconds <= 0:
        cause = "max_offline leaves no time" if model else "it does not answer"
        record.plan(f"The trial is not kept up, since {cause}.")
        return
    body = {"model": model, "messages": [user("What can you do?")]}
    request = curl(f"{trial.url}/v1/chat/completions", body)
    record.run.kept = Kept(url=trial.url, until=now() + timedelta(seconds=seconds), request=request)
    record.save()
    record.note(f"The trial stays up for {duration(round(seconds))}. Try it: {request}")
    if not record.run.verdict:
        record.note("The verdict comes once the baseline is back and has been asked again.")
    record.note(f"To end it sooner: gatekeeper cancel {record.run.id}")
    deadline = time.monotonic() + seconds
    try:
        while not record.run.kept.ended and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(POLL_SECONDS, left))
            if problem := exit_reason(trial, await slot.find(trial.id)):
                record.plan(f"While it was kept up, the trial {problem}.")
                return
    finally:
        record.run.kept.ended = True
