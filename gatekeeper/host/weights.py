"""A model's weights: how large they are, and getting them onto this machine."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gatekeeper.host.hub import Listing, Request, weights_among

PROGRESS_SECONDS = 5
SPARE_BYTES = 2**30
NOTED_BYTES = 50 * 10**6
_DOCUMENT = re.compile(r"\.(md|png|jpe?g|pdf)$|^(\.git|LICEN[CS]E|NOTICE)", re.IGNORECASE)


def gigabytes(size: float) -> str:
    return f"{size / 1e9:.1f} GB"


def weight_bytes(listing: Listing) -> int:
    return sum(listing.files[name] for name in weights_among(list(listing.files)))


def list_folder(path: Path) -> Listing:
    files = [path] if path.is_file() else [each for each in path.iterdir() if each.is_file()]
    listing = Listing(files={file.name: file.stat().st_size for file in files})
    listing.ids = {file.name: file.resolve().name for file in files if file.is_symlink()}
    with suppress(OSError, ValueError, TypeError):
        listing.config = dict(json.loads((path / "config.json").read_text()))
    return listing


def is_same_model(old: Listing, new: Listing) -> bool:
    """Tells whether two revisions differ in nothing but their documents."""
    if old.revision == new.revision:
        return True
    shared = [name for name in old.files if name in new.files and not _DOCUMENT.search(name)]
    same = all(name in old.ids and old.ids[name] == new.ids.get(name) for name in shared)
    return same and set(weights_among(list(old.files))) <= set(shared)


def cached_listing(request: Request) -> Listing | None:
    folder = cached_folder(request)
    return list_folder(folder).model_copy(update={"revision": folder.name}) if folder else None


def is_writable(request: Request) -> bool:
    return os.access(_nearest(_home(request)), os.W_OK)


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


class Progress:
    """Tells of each tenth of a download, from the bytes that the cache holds."""

    def __init__(self, name: str, total: int, tell: Callable[[str], None]) -> None:
        self._name, self._total, self._tell = name, total, tell
        self._before: int | None = None
        self._tenths = 0
        if total >= NOTED_BYTES:
            tell(f"Downloading {name}: {gigabytes(total)}.")

    def note(self, held: int) -> None:
        if self._before is None:
            self._before = held
        done = held - self._before
        if (tenths := 10 * done // max(self._total, 1)) > self._tenths and done >= NOTED_BYTES:
            self._tenths = tenths
            self._tell(f"Downloading {self._name}: {gigabytes(done)} of {gigabytes(self._total)}.")


async def download(request: Request, size: int, tell: Callable[[str], None]) -> str | None:
    """Fetches the request's files into this machine's cache, and returns why it could not."""
    home, nearest = _home(request), _nearest(_home(request))
    if not is_writable(request):
        return f"this user cannot write in {nearest}"
    if (free := shutil.disk_usage(nearest).free) < size + SPARE_BYTES:
        return f"it needs {gigabytes(size)}, and {nearest} has {gigabytes(free)} free"
    progress, fetch = (
        Progress(request.repository, size, tell),
        asyncio.create_task(ask_hub(request)),
    )
    try:
        while not fetch.done():
            progress.note(_bytes_in(home / "blobs"))
            await asyncio.wait([fetch], timeout=PROGRESS_SECONDS)
    finally:
        fetch.cancel()
    return fetch.result().failure or fetch.result().hopeless


def _home(request: Request) -> Path:
    from huggingface_hub.file_download import repo_folder_name

    return Path(
        request.cache or "", repo_folder_name(repo_id=request.repository, repo_type="model")
    )


def _nearest(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _bytes_in(folder: Path) -> int:
    total = 0
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):  # renamed as it finished
            total += file.stat().st_size
    return total
