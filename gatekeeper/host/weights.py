"""A model's weights: how large they are, and getting them onto this machine."""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gatekeeper.host.hub import Listing, Request, weights_among
from gates.common.errors import InputError

PROGRESS_SECONDS = 5
SPARE_BYTES = 2**30


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def weight_bytes(listing: Listing) -> int:
    return sum(listing.files[name] for name in weights_among(list(listing.files)))


def list_folder(path: Path) -> Listing:
    files = [path] if path.is_file() else [each for each in path.iterdir() if each.is_file()]
    listing = Listing(files={file.name: file.stat().st_size for file in files})
    with suppress(OSError, ValueError, TypeError):
        listing.config = dict(json.loads((path / "config.json").read_text()))
    return listing


def cached_folder(request: Request) -> Path | None:
    """Returns the snapshot that an offline engine would load."""
    from huggingface_hub import snapshot_download  # slow to import, and a restore needs none of it

    if not request.cache:
        return None
    try:
        folder = snapshot_download(
            request.repository,
            revision=request.revision,
            cache_dir=request.cache,
            local_files_only=True,
            allow_patterns=[],  # or it would ask for every format of the weights
        )
    except (OSError, ValueError):
        return None
    return Path(folder)


async def ask_hub(request: Request) -> Listing:
    environment = {k: v for k, v in os.environ.items() if k != "HF_HUB_OFFLINE"}
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "gatekeeper.host.hub"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment | {"HF_HUB_DISABLE_TELEMETRY": "1"},
    )
    try:
        said, _ = await process.communicate(request.model_dump_json().encode())
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    return Listing.model_validate_json(said) if said else Listing(failure="the download was killed")


async def download(request: Request, listing: Listing, tell: Callable[[str], None]) -> None:
    """Fetches the listed files that the cache lacks, and tells of its progress."""
    from huggingface_hub.file_download import repo_folder_name

    name, pinned = request.repository, request.model_copy(update={"revision": listing.revision})
    home = Path(request.cache or "", repo_folder_name(repo_id=name, repo_type="model"))
    snapshot = await asyncio.to_thread(cached_folder, pinned)
    missing = {
        file: size
        for file, size in listing.files.items()
        if not (snapshot and (snapshot / file).exists())
    }
    if not missing:
        return
    total, before = sum(missing.values()), _bytes_in(home / "blobs")
    nearest = next(folder for folder in (home, *home.parents) if folder.exists())
    if not os.access(nearest, os.W_OK):
        fix = "Let the controller's user write there, or set `fetch_weights: false`"
        raise InputError(f"{name} cannot be downloaded into {nearest}. {fix}.")
    if (free := shutil.disk_usage(nearest).free) < total + SPARE_BYTES:
        raise InputError(
            f"{name} needs {gigabytes(total)}, and {nearest} has {gigabytes(free)} free."
        )
    tell(f"Downloading {name}: {gigabytes(total)}.")
    wanted = pinned.model_copy(update={"download": list(missing)})
    fetch, tenths = asyncio.create_task(ask_hub(wanted)), 0
    try:
        while not (await asyncio.wait([fetch], timeout=PROGRESS_SECONDS))[0]:
            done = _bytes_in(home / "blobs") - before
            if 10 * done // max(total, 1) > tenths:
                tenths = 10 * done // max(total, 1)
                tell(f"Downloading {name}: {gigabytes(done)} of {gigabytes(total)}.")
    finally:
        fetch.cancel()
    if cause := fetch.result().failure or fetch.result().hopeless:
        raise InputError(f"{name} could not be downloaded ({cause}).")


def _bytes_in(folder: Path) -> int:
    total = 0
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):  # renamed as it finished
            total += file.stat().st_size
    return total
