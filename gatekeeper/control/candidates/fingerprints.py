"""Takes the fingerprint of an engine's files, wherever they are, and checks it again later."""

import asyncio
import json
import os
from pathlib import Path, PurePosixPath

from gatekeeper.control.errors import Conflict
from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.host import fingerprint, fingerprint_in_container, named_files
from gatekeeper.host.files import EngineFiles
from gatekeeper.recipes.formats import pod
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import SideTask
from gatekeeper.runtimes.base import RuntimeFailure
from gates.common import digests
from gates.common.units import clip

SECONDS = 120
_INSIDE = " in the engine's container"


async def take_fingerprint(lane: Lane, engine: EngineRecord) -> str | None:
    """Stores it in the record. Returns the cause if some of its files could not be looked at."""
    engine.files = await _from_here(lane, engine.recipe)
    try:
        engine.files |= await _from_inside(lane, engine.recipe)
    except RuntimeFailure as failure:
        return str(failure)
    if large := fingerprint.partly_listed(engine.files):
        return f"{large[0]} has over {fingerprint.MAX_LISTED:,} entries. Mount less of it."
    return None


async def changed_file(lane: Lane, tested: EngineRecord) -> str | None:
    """Names a file that has changed since the test, so that only what was tested is promoted.

    Raises if that cannot be told now, which is no reason to give up a promotion that waits.
    """
    now = await _from_here(lane, tested.recipe)
    try:
        if any(path.endswith(_INSIDE) for path in tested.files):
            now |= await _from_inside(lane, tested.recipe)
    except RuntimeFailure as failure:
        cause = f"Its files cannot be compared with those that were tested. {failure}"
        raise Conflict(cause) from None
    if changed := [path for path, mark in tested.files.items() if now.get(path) != mark]:
        return f"{changed[0]} has changed since it was tested. Submit the candidate again."
    return None


async def _from_here(lane: Lane, recipe: Recipe) -> dict[str, str]:
    files = lane.files_of(recipe)
    return await asyncio.to_thread(fingerprint.fingerprint, files) if files else {}


async def _from_inside(lane: Lane, recipe: Recipe) -> dict[str, str]:
    """Looks at volumes, ConfigMaps and unseen folders from a container, if the engine has any."""
    files, in_sight = EngineFiles(recipe, lane.home), lane.files_of(recipe)
    sources = (files.mounts or {}) | dict.fromkeys(pod.lasting_mounts(recipe), "")
    unseen = [
        target
        for target, source in sources.items()
        if not (in_sight and source.startswith("/") and os.access(source, os.R_OK))
        and (not fingerprint.is_cache(target) or _holds_any(target, files.loaded))
    ]
    variables = any(pod.variables_from_maps(recipe).values())
    if not (unseen or variables):
        return {}
    described = {
        "argv": files.argv,
        "mounts": {target: target for target in sources},
        "config": files.config,
        "loaded": [*files.loaded, *pod.mounted_maps(recipe)],
    }
    request = {"files": described, "unseen": unseen, "variables": variables}
    try:
        async with asyncio.timeout(SECONDS):
            ended = await lane.runtime.run_aside(recipe, _task(request))
    except TimeoutError:
        raise RuntimeFailure(f"Looking at its volumes took over {SECONDS} s.") from None
    if not ended.report:
        said = clip(ended.log.strip().rpartition("\n")[2], 200)
        raise RuntimeFailure(f"The image's python3 could not look at its volumes ({said}).")
    return {path + _INSIDE: mark for path, mark in json.loads(ended.report).items()}


def _holds_any(folder: str, paths: list[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for path in paths)


def _task(request: object) -> SideTask:
    files = {
        f"{module.__name__.replace('.', '/')}.py": Path(str(module.__file__)).read_bytes()
        for module in (fingerprint, named_files, digests)
    }
    files["look.py"] = Path(fingerprint_in_container.__file__).read_bytes()
    return SideTask(
        files=files | {"request.json": json.dumps(request).encode()},
        is_over=lambda _: False,
        command=["python3", "-BES", "{folder}/look.py", "{folder}"],
    )
