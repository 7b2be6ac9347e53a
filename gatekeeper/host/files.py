"""Finds an engine's files on this machine, and notices when they change."""

import hashlib
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from gatekeeper.recipes.recipe import Recipe
from gates.common.digests import digest
from gates.common.files import located

MAX_HASHED_BYTES = 2**20  # larger files go by their size and time
MAX_LISTED = 5000

_SCRIPT_OR_TEMPLATE = re.compile(r"""[^\s"'=:;]+\.(?:sh|py|jinja2?|j2|ya?ml|json)\b""")
_SHELL_SCRIPT = re.compile(r"""(?<![^\s"'=:;])[^\s"'=:;]{1,250}\.sh\b""")
_PATCHES = re.compile(r"(site|dist)-packages")


class EngineFiles:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self._recipe = recipe
        self._folder = folder  # where a process starts
        pairs = [mount.split(":")[:2] for mount in recipe.mounts]
        self._mounts = {PurePosixPath(target): source for source, target in pairs}

    @property
    def bind_sources(self) -> list[Path]:
        return [Path(source) for source in self._mounts.values() if source.startswith("/")]

    def on_host(self, path: str) -> Path | None:
        """Finds an engine's path on this machine, unless it is in the image or a named volume."""
        if self._recipe.image is None:
            return located(self._folder, path)
        inside = PurePosixPath(self._recipe.options.get("config", {}).get("WorkingDir", "/"), path)
        for target in (inside, *inside.parents):
            if source := self._mounts.get(target):
                return Path(source, inside.relative_to(target)) if source.startswith("/") else None
        return None

    def hub_cache(self) -> Path | None:
        container = self._recipe.image is not None
        env = self._recipe.env if container else {**os.environ, **self._recipe.env}
        home = env.get("HOME", "/root" if container else "~")
        hub = (
            env.get("HF_HOME", f"{env.get('XDG_CACHE_HOME', f'{home}/.cache')}/huggingface")
            + "/hub"
        )
        chosen = self._recipe.args.get("--download-dir") or [env.get("HF_HUB_CACHE", hub)]
        return self.on_host(chosen[0])

    def scripts(self) -> list[str]:
        """Reads the shell scripts that its command names, as far as they are in sight."""
        names = [*self._recipe.argv[:1], *_SHELL_SCRIPT.findall(" ".join(self._recipe.argv))]
        scripts = []
        for path in filter(None, map(self.on_host, dict.fromkeys(names))):
            with suppress(OSError):
                if path.is_file() and path.stat().st_size <= MAX_HASHED_BYTES:
                    scripts.append(path.read_text(errors="replace"))
        return scripts

    def fingerprint(self) -> dict[str, str]:
        """Hashes its weights, templates, scripts and patches. Caches change, and are left out."""
        return {str(path): _digest(path) for path in self._fingerprinted()}

    def listing(self) -> list[Path]:
        """Lists the files that the fingerprint is of."""
        return [file for path in self._fingerprinted() for file in _files_in(path)]

    def _fingerprinted(self) -> list[Path]:
        args = self._recipe.args
        named = [
            args.model or "",
            *(args.get("--tokenizer") or []),
            *(args.get("--chat-template") or []),
        ]
        named += _SCRIPT_OR_TEMPLATE.findall(" ".join(self._recipe.argv))
        named += [str(target) for target in self._mounts if _PATCHES.search(str(target))]
        paths = [self.on_host(name) for name in named if name and len(name) < 250]
        paths += [source for source in self.bind_sources if os.path.isfile(source)]
        return [path for path in dict.fromkeys(paths) if path and os.path.exists(path)]


def _digest(path: Path) -> str:
    return digest([(str(file), _mark(file)) for file in _files_in(path)])


def _files_in(path: Path) -> list[Path]:
    files = [path] if path.is_file() else sorted(islice(path.rglob("*"), MAX_LISTED))
    kept = [
        f
        for f in files
        if not any(p[0] == "." or p == "__pycache__" for p in f.relative_to(path).parts)
    ]
    return [file for file in kept if os.path.isfile(file)]


def _mark(file: Path) -> str:
    stat = file.stat()
    if stat.st_size <= MAX_HASHED_BYTES and os.access(file, os.R_OK):
        return hashlib.sha256(file.read_bytes()).hexdigest()
    return f"{stat.st_size} {stat.st_mtime_ns}"
