"""Looks into an engine's model cache, or downloads into it, from a container made like its own.

It runs with the image's Python and huggingface_hub, so it imports nothing of ours.
"""

import json
import os
import shutil
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

PROGRESS = "bytes in the cache:"
PROGRESS_SECONDS = 2
SPARE_BYTES = 2**30


def answer(request: Any) -> Any:
    from huggingface_hub import constants, snapshot_download

    name, cache = request["repository"], Path(request["cache"] or constants.HF_HUB_CACHE).absolute()
    if Path(name).exists():
        return {"is_folder": True}
    if not any(os.path.ismount(each) for each in (cache, *cache.parents[:-1])):
        return {"mounted": False}
    home = cache / f"models--{name.replace('/', '--')}"
    if request["download"]:
        free = shutil.disk_usage(next(p for p in (home, *home.parents) if p.exists())).free
        if free < request["bytes"] + SPARE_BYTES:
            return {"failure": f"its cache has only {free / 1e9:.1f} GB free"}
        threading.Thread(target=_tell_progress, args=(home / "blobs",), daemon=True).start()
        options = {"revision": request["revision"], "token": request["token"]}
        snapshot_download(name, cache_dir=cache, allow_patterns=request["download"], **options)
    return {"cached": _snapshot(home, request["revision"] or "main")}


def _snapshot(home: Path, revision: str) -> Any:
    with suppress(OSError):
        revision = (home / "refs" / revision).read_text()
    if not (folder := home / "snapshots" / revision).is_dir():
        return None
    files = [each for each in folder.iterdir() if each.is_file()]
    listing: Any = {"revision": revision, "files": {f.name: f.stat().st_size for f in files}}
    listing["ids"] = {each.name: each.resolve().name for each in files if each.is_symlink()}
    with suppress(OSError, ValueError, TypeError):
        listing["config"] = dict(json.loads((folder / "config.json").read_text()))
    return listing


def _tell_progress(blobs: Path) -> None:
    while True:
        with suppress(OSError):
            print(PROGRESS, sum(each.stat().st_size for each in blobs.glob("*")), flush=True)
        time.sleep(PROGRESS_SECONDS)


if __name__ == "__main__":
    job = Path(sys.argv[1])
    try:
        report = answer(json.loads((job / "request.json").read_text()))
    except ImportError:
        raise
    except Exception as error:
        report = {"failure": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}
    (job / "report.json").write_text(json.dumps(report))
