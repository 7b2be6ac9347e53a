"""Small private files that must survive a crash or a power cut."""

import fcntl
import os
import secrets
from pathlib import Path
from typing import IO


def shipped(folder: str) -> Path:
    """Finds a folder that the wheel has inside the package, and a checkout beside it."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def write_durably(path: Path, text: str) -> None:
    """Replaces a file, so that a reader finds the old text or the new and never a mix."""
    draft = path.with_name(f".{path.name}.draft")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read_or_make_token(path: Path) -> str:
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a router and a controller may start together
        if not path.exists():
            write_durably(path, secrets.token_urlsafe(32) + "\n")
    return path.read_text().strip()


def try_lock(path: Path) -> IO[str] | None:
    """Locks a file until it is closed or its process ends. Returns None if another holds it."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file
