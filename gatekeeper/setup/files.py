"""Changes the operator's files, after keeping a copy of each where git does not see it."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp

from gatekeeper.common.disk import private_folder


def back_up(paths: Iterable[Path], state: Path) -> Path | None:
    """Copies those that exist into a new folder, which it returns."""
    if not (present := [path for path in paths if path.exists()]):
        return None
    prefix = f"{datetime.now().astimezone():%Y-%m-%d-%H%M%S}-"
    folder = Path(mkdtemp(prefix=prefix, dir=private_folder(state / "backups")))
    for number, path in enumerate(present):
        is_taken = (folder / path.name).exists()
        shutil.copyfile(path, folder / (f"{number}-{path.name}" if is_taken else path.name))
    return folder


def replace_text(path: Path, text: str) -> None:
    """Replaces a file in one step, and keeps its owner and its mode. A new one is private."""
    with NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", delete=False) as file:
        draft = Path(file.name)
    try:
        draft.write_bytes(text.encode())
        if path.exists():
            shutil.copymode(path, draft)
            with suppress(PermissionError):
                os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
