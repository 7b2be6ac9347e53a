"""Builds the job that rehearses a recipe, and runs it."""

import json
import re
import time
from collections.abc import Sequence
from importlib.resources import files

import psutil

from gatekeeper.host.gpus import Gpu
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.rehearsal.cases import SHAPES, TURNS, requests_of
from gatekeeper.rehearsal.inside.report import ENDED
from gatekeeper.rehearsal.reading import Rehearsal, read_report
from gatekeeper.runtimes.aside import MEMORY_BYTES, SideTask
from gatekeeper.runtimes.base import Runtime, RuntimeFailure
from gates.client.wire import Json
from gates.common.units import clip, duration

MAX_SECONDS = 600
LEAST_FREE_BYTES = 3 * 2**30
# Where no GPU can be read, vLLM is told of these, and nothing that it says of them is believed.
_ANY_CARDS = [{"name": "NVIDIA H100", "capability": (9, 0), "total": 80 * 2**30}] * 16
# A server that gets this far has started without our hooks.
_UNHOOKED = re.compile(r"Initializing a V\d LLM engine|Application startup complete")
_CACHES = """TMPDIR HF_MODULES_CACHE TRITON_CACHE_DIR TORCHINDUCTOR_CACHE_DIR OUTLINES_CACHE_DIR
    FLASHINFER_WORKSPACE_BASE VLLM_CONFIG_ROOT VLLM_RPC_BASE_PATH""".split()
_VARIABLES = {
    **dict.fromkeys(_CACHES, "{folder}/tmp"),
    **dict.fromkeys(["HF_HUB_OFFLINE", "VLLM_NO_USAGE_STATS", "PYTHONUNBUFFERED"], "1"),
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_USE_RUST_FRONTEND": "0",
    "PIP_RETRIES": "0",  # a script may install something, and should soon find that it cannot
}


def job_files(gpus: Sequence[Gpu], client_settings: Json) -> dict[str, bytes]:
    cards = [{"name": g.name, "capability": g.capability, "total": g.total} for g in gpus]
    document = {
        "cards": cards if are_described(gpus) else _ANY_CARDS,
        "shapes": [
            (shape.dialect.path, body)
            for shape in SHAPES
            for body in requests_of(shape, client_settings)
        ],
        "turns": [
            {
                "request": turn.request(client_settings),
                "messages": turn.messages(),
                "calls": [call.model_dump() for call in turn.calls],
            }
            for turn in TURNS
        ],
    }
    inside = files("gatekeeper.rehearsal.inside")
    modules = sorted((each for each in inside.iterdir() if each.name.endswith(".py")), key=str)
    return {
        **dict.fromkeys(["bin/", "lib/", "tmp/", "python/", "python/gatekeeper_rehearsal/"], b""),
        **{f"python/gatekeeper_rehearsal/{each.name}": each.read_bytes() for each in modules},
        "python/sitecustomize.py": (inside / "sitecustomize.py").read_bytes(),
        "bin/vllm": (inside / "vllm").read_bytes(),
        "job.json": json.dumps(document).encode(),
    }


def are_described(gpus: Sequence[Gpu]) -> bool:
    return bool(gpus) and all(gpu.capability and gpu.total for gpu in gpus)


async def rehearse(
    runtime: Runtime, recipe: Recipe, gpus: Sequence[Gpu], client_settings: Json
) -> Rehearsal:
    """Rehearses a recipe. Whatever goes wrong on our side is in the result's `failure`."""
    if psutil.virtual_memory().available < LEAST_FREE_BYTES:
        return Rehearsal(failure=f"under {LEAST_FREE_BYTES >> 30} GiB of memory is free")
    deadline = time.monotonic() + MAX_SECONDS
    job = SideTask(
        files=job_files(gpus, client_settings),
        is_over=lambda log: bool(
            ENDED in log or _UNHOOKED.search(log) or time.monotonic() > deadline
        ),
        env=_VARIABLES,
        first_on_path={"PATH": "bin", "PYTHONPATH": "python", "LD_LIBRARY_PATH": "lib"},
    )
    try:
        ended = await runtime.run_aside(recipe, job)
    except (RuntimeFailure, OSError) as error:
        return Rehearsal(failure=f"{str(error)[:1].lower()}{str(error)[1:].rstrip('.')}")
    log = ended.log.replace(ENDED, "")
    if ended.report:
        found = read_report(ended.report, are_described(gpus), client_settings)
        return found.model_copy(update={"log": log})
    if ended.out_of_memory:
        cause = f"it needed over {MEMORY_BYTES >> 30} GiB of memory"
    elif _UNHOOKED.search(log):
        cause = "its command starts the server in a way that leaves out our hooks"
    elif time.monotonic() > deadline:
        cause = f"it took over {duration(MAX_SECONDS)}"
    else:
        cause = f"its command ended early, after {clip(log.strip().rpartition(chr(10))[2], 200)!r}"
    return Rehearsal(failure=cause, log=log)
