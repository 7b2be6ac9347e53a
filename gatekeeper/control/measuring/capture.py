"""The lane's part in the gates that use its host, its network or its captured traffic."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gatekeeper.control.lane.lane import Lane, Stop
from gatekeeper.disk import write_durably
from gatekeeper.runtimes.base import Instance
from gatekeeper.runtimes.docker import spec
from gatekeeper.runtimes.docker.client import connect
from gatekeeper.runtimes.docker.harness import Harnesses, ModelNeighbour
from gates.builtin.judge.gate import Judge
from gates.builtin.replay.gate import Replay
from gates.common.errors import InputError
from gates.evaluations.gate import CannotMeasure, Evaluation
from gates.evaluations.requests import sample_capture
from gates.gate import Gate
from gates.policy import Policy, load_policy
from gates.target import Target


def require_trusted(lane: Lane, policy: Policy) -> None:
    """A token must not gain the host: it may only repeat what a file in the config asks for."""
    if not (asked := _reaching(policy)):
        return
    config = lane.config
    names = [config.policy, *config.allow_policies, *(s.policy for s in config.schedules.values())]
    allowed = [gate for name in names if name for gate in _reaching(load_policy(name, lane.home))]
    for gate in asked:
        if not any(each.gate == gate.gate and each.reach == gate.reach for each in allowed):
            raise InputError(
                f"policy: {gate.gate} acts on the controller's host, so its "
                f"{', '.join(gate.reach)} must be as in the lane's own policy, or in a file that "
                "`allow_policies` lists in the lane's config."
            )


async def prepare_gates(
    lane: Lane, serving: Instance, policy: Policy, system_prompt: str | None = None
) -> list[Gate[Any]]:
    """The policy's gates as this run uses them. What cannot work is said now, before a drain."""
    gates: list[Gate[Any]] = []
    async with lane.direct(serving.recipe) as endpoint:
        target = Target(endpoint, "", timeout=policy.request_timeout, system_prompt=system_prompt)
        target.containers = containers_beside(lane, serving)
        for gate in policy.gates:
            try:
                gates.append(await _prepared(lane, gate, target))
            except CannotMeasure as error:
                if not gate.advisory or isinstance(gate, Judge):
                    raise Stop("error", f"The {gate.gate} gate cannot run: {error}.") from None
                gates.append(gate)  # it decides nothing, and will say for itself what is wrong
    return gates


def containers_beside(lane: Lane, engine: Instance) -> ModelNeighbour | None:
    """None where a container could reach the model only by sharing the host's loopback."""
    harnesses, network = _harnesses(lane), spec.first_network(engine.recipe)
    if not harnesses or network in (None, "host"):
        return None
    inside = spec.engine_port(engine.recipe, urlsplit(engine.url).port)
    return ModelNeighbour(harnesses, engine.id, network, inside.partition("/")[0])


async def remove_stray_harness(lane: Lane) -> None:
    """For one whose watchdog was killed along with the last controller."""
    if harnesses := _harnesses(lane):
        with suppress(CannotMeasure):
            await asyncio.to_thread(harnesses.remove_all)


def _reaching(policy: Policy) -> list[Evaluation[Any]]:
    return [gate for gate in policy.gates if isinstance(gate, Evaluation) and gate.reach]


def _harnesses(lane: Lane) -> Harnesses | None:
    runtime = lane.config.runtime
    if runtime.kind != "docker":
        return None
    return Harnesses(lambda: connect(runtime.host), runtime.host, runtime.container)


async def _prepared(lane: Lane, gate: Gate[Any], target: Target) -> Gate[Any]:
    if isinstance(gate, Replay) and not gate.file:
        pinned = await asyncio.to_thread(_pin_capture, lane, gate.limit)
        return await asyncio.to_thread(gate.of_capture, pinned)
    if isinstance(gate, Judge) and lane.config.is_at(gate.url):
        raise CannotMeasure("its judge is this lane, which is offline during a trial")
    return await gate.prepared(target) if isinstance(gate, Evaluation) else gate


def _pin_capture(lane: Lane, limit: int) -> Path:
    """The capture keeps changing. A sample of it is kept for as long as a baseline's would be."""
    pinned = lane.folder / "replay.jsonl"
    if pinned.exists() and time.time() - pinned.stat().st_mtime >= lane.config.baseline_max_age:
        pinned.unlink()
    kept = pinned.read_bytes().count(b"\n") if pinned.exists() else 0
    lines = sample_capture(lane.folder / "router" / "capture", limit) if kept < limit else []
    if len(lines) > kept:
        write_durably(pinned, "".join(lines))
    elif not kept:
        raise CannotMeasure(
            "the router has captured no chat request; switch its capture on, or give a `file`"
        )
    return pinned
