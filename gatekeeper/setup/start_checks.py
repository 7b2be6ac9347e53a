"""The doctor's checks of what each new container of the engine has to compile again."""

import asyncio
import json
from collections.abc import Iterator
from pathlib import PurePosixPath

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import REPORT_FILE, SideTask
from gatekeeper.runtimes.base import Runtime, RuntimeFailure
from gatekeeper.setup.diagnosis import Diagnosis, diagnose

SECONDS = 30
_LIST_UNCOMPILED = """
import json, os, sys
from importlib.util import cache_from_source, find_spec
found = [each for each in map(find_spec, sys.argv[2:]) if each and each.origin]
compiled = {each.name: os.path.exists(cache_from_source(each.origin)) for each in found}
json.dump(compiled, open(sys.argv[1], "w"))
"""


async def examine(runtime: Runtime, recipe: Recipe) -> list[Diagnosis]:
    return list(filter(None, [*kernel_caches(recipe), await _bytecode(runtime, recipe)]))


def kernel_caches(recipe: Recipe) -> Iterator[Diagnosis]:
    """Checks that a container's compiled kernels outlive it."""
    for name, kernels in recipe.profile.kernel_caches(recipe.args.settings, recipe.env).items():
        is_usual = kernels.name in ("cache", "torch_compile_cache") and len(kernels.parts) > 2
        folder = kernels.parent if is_usual else kernels
        yield diagnose(
            name,
            _outlives_container(recipe, kernels),
            f"{folder} is mounted",
            f"{folder} is not mounted, so each candidate compiles again while the lane is offline",
            f"Give the engine a volume there: -v {name.lower().replace(' ', '-')}:{folder}",
            warn=True,
        )


async def _bytecode(runtime: Runtime, recipe: Recipe) -> Diagnosis | None:
    """Checks that a new container finds Python's bytecode. None if that cannot be looked at."""
    prefix = recipe.env.get("PYTHONPYCACHEPREFIX")
    if prefix and _outlives_container(recipe, PurePosixPath(prefix)):
        return Diagnosis("bytecode", "passed", f"it is kept in {prefix}")
    command = ["python3", "-Bc", _LIST_UNCOMPILED, f"{{folder}}/{REPORT_FILE}"]
    task = SideTask({}, lambda _: False, [*command, *recipe.profile.packages])
    try:
        ended = await asyncio.wait_for(runtime.run_aside(recipe, task), SECONDS)
    except (RuntimeFailure, TimeoutError):
        return None
    if not (compiled := json.loads(ended.report or "{}")):
        return None
    missing = ", ".join(name for name, is_compiled in compiled.items() if not is_compiled)
    return diagnose(
        "bytecode",
        not missing,
        f"the image has that of {', '.join(compiled)}",
        f"the image has none of {missing}, so each candidate compiles it while the lane is offline",
        "Keep it in a volume: -v pycache:/pycache -e PYTHONPYCACHEPREFIX=/pycache",
        warn=True,
    )


def _outlives_container(recipe: Recipe, folder: PurePosixPath) -> bool:
    mounts = [mount.split(":") for mount in recipe.mounts]
    targets = [target for _, target, *modes in mounts if "ro" not in ",".join(modes).split(",")]
    return any(folder.is_relative_to(target) for target in targets)
