"""Small private files that must survive a crash or a power cut."""

import fcntl
import logging
import os
import re
import resource
import secrets
from contextlib import suppress
from pathlib import Path
from typing import IO

log = logging.getLogger(__name__)

# A token that ends its line is whole, however short. Any other may have been cut to a few letters.
_TOKEN = re.compile(rb"\s*([!-~][ -~]*?[ \t\r]*\n|[!-~][ -~]{15,})\s*")


def shipped(folder: str) -> Path:
    """Finds a folder that the wheel has inside the package, and a checkout beside it."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def state_folder(path: Path) -> Path:
    """Makes a private folder that git does not see, since it holds tokens and keys."""
    if not (ignore := private_folder(path) / ".gitignore").exists():
        mend(ignore, "*\n")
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


def mend(path: Path, text: str) -> None:
    """Writes a file again unless it holds that text, if the disk allows."""
    with suppress(OSError):
        if not path.exists() or path.read_bytes() != text.encode():
            write_durably(path, text)


def read_token(path: Path) -> str | None:
    """Returns a file's token, or None if it is missing, empty or damaged."""
    with suppress(FileNotFoundError):
        if found := _TOKEN.fullmatch(path.read_bytes()):
            return found[1].decode().strip()
    return None


def read_or_make_token(path: Path) -> str:
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a router and a controller may start together
        if token := read_token(path):
            return token
        if path.exists():
            log.warning("%s is empty, cut or damaged, so it gets a new token", path)
            path.replace(path.with_name(f"{path.name}.damaged"))
        write_durably(path, f"{(token := secrets.token_urlsafe(32))}\n")
    return token


def allow_many_files() -> None:
    """Raises this process's limit on open files as far as it may."""
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def try_lock(path: Path) -> IO[str] | None:
    """Locks a file until it is closed or its process ends. Returns None if another holds it."""
    file = path.open("a")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    try:
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
