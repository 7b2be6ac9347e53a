"""Tells a lane that a stop and a start would not give back whole."""

import asyncio
import re
from pathlib import PurePosixPath
from typing import NamedTuple

from gatekeeper.control.errors import Conflict, Stop
from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.gpus import visible_gpus
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.runtimes.base import Instance, RuntimeFailure, TooLargeToCopy
from gates.common.shell import SHELLS, TooIntricate, nodes, script_position, source_of, word_nodes

_IDLE = {"sleep", "tail", "cat", "true", ":", "wait", "trap", "echo"}
_WRAPPERS = ("tini", "dumb-init", "docker-init", "nvidia_entrypoint.sh", "--")


class Loss(NamedTuple):
    cause: str
    fix: str


async def require_restorable(lane: Lane, engine: Instance) -> None:
    if loss := await what_a_stop_would_lose(lane, engine):
        raise Stop("error", f"The baseline could not be given back: {loss.cause}. {loss.fix}")


async def what_a_stop_would_lose(lane: Lane, engine: Instance) -> Loss | None:
    if engine.disposable:
        command = f"gatekeeper recipe -l {lane.name} -f docker"
        fix = f"Start it again with what `{command}` prints, which has no --rm."
        return Loss("it was started with --rm, so stopping it would delete it", fix)
    if _only_idles(engine.recipe.argv) or await lane.runtime.was_started_by_hand(engine):
        cause = "the container's own command starts no engine, as after `docker exec`"
        return Loss(cause, "Make the engine its command.")
    log = await lane.runtime.logs(engine.id, start=True)
    scripts = await asyncio.to_thread(lane.scripts_of, engine.recipe)
    cards = len(visible_gpus(engine.recipe, await asyncio.to_thread(lane.read_gpus)))
    for args in await asyncio.to_thread(lane.arguments_of, engine.recipe, log):
        if sign := args.profile.sign_of_other_machines(args.settings, engine.recipe.env, cards):
            cause = f"it may span machines ({sign}), and its followers would not rejoin"
            return Loss(cause, "Only an engine on one machine can be swapped, and it needs no Ray.")
    declared = " ".join([*engine.recipe.argv, *scripts, engine.recipe.profile.arguments_line(log)])
    if loaded := await _adapters_loaded_later(lane, engine, declared):
        cause = f"the adapter {loaded[0]!r} was loaded at run time, and would be gone"
        return Loss(cause, "Name it in --lora-modules, or unload it.")
    return None


async def what_a_promotion_would_lose(lane: Lane) -> str | None:
    """Looks at a Compose lane's container, which a promotion removes. Any other one is kept."""
    baseline = lane.journal.baseline
    try:
        if baseline.id and Project.of(baseline.recipe):
            await lane.runtime.require_copyable(baseline.id)
    except TooLargeToCopy as refusal:
        return str(refusal)
    except RuntimeFailure as failure:
        raise Conflict(f"The size of the engine's container cannot be read. {failure}") from None
    return None


def _only_idles(argv: list[str]) -> bool:
    while argv and PurePosixPath(argv[0]).name in _WRAPPERS:
        argv = argv[1:]
    if (at := script_position(argv)) is None:
        program = PurePosixPath(argv[0]).name if argv else ""
        return program in _IDLE or (program in SHELLS and all(w[:1] == "-" for w in argv[1:]))
    try:
        commands = [word_nodes(node) for node in nodes(argv[at]) if node.type == "command"]
    except TooIntricate:
        return False
    words = ([source_of(word) for word in each if source_of(word) != "exec"] for each in commands)
    return all(each[0] in _IDLE for each in words if each)


async def _adapters_loaded_later(lane: Lane, engine: Instance, declared: str) -> list[str]:
    if engine.recipe.profile.reloads_adapters(engine.recipe.env):
        return []
    names: list[str] = []
    for url in engine.replicas.values() or [engine.url]:
        async with lane.direct(engine.recipe, url) as endpoint:
            names += await endpoint.adapters()
    as_declared = r"""(?<![\w./-]){0}=|name\\?["']?[=:] *\\?["']{0}\\?["']"""
    return [name for name in names if not re.search(as_declared.format(re.escape(name)), declared)]
