"""Finds an engine's files on this machine."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from gatekeeper.recipes.recipe import Recipe
from gates.common.files import located

MAX_SCRIPT_BYTES = 2**20
MAX_SCRIPTS = 50
MAX_NAMES = 500  # in one script

_PATH = re.compile(r"[\w.~/@+-]{1,250}")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_OUTPUTS_AND_COMMENTS = re.compile(r'> *(?:"(?:\$\([^)]*\)|[^"\n])*+"|\S)+|(?m:^[ \t]*#.*)')
_SHELL = re.compile(r"#!.{0,80}sh\b")


class EngineFiles:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self.recipe = recipe
        self._folder = folder  # where a process starts
        pairs = [mount.split(":")[:2] for mount in recipe.mounts]
        self.mounts = {PurePosixPath(target): source for source, target in pairs}

    @property
    def bind_sources(self) -> list[Path]:
        return [Path(source) for source in self.mounts.values() if source.startswith("/")]

    def on_host(self, path: str) -> Path | None:
        """Finds an engine's path on this machine, unless it is in the image or a named volume."""
        if self.recipe.image is None:
            return located(self._folder, path)
        inside = PurePosixPath(self.recipe.options.get("config", {}).get("WorkingDir", "/"), path)
        for target in (inside, *inside.parents):
            if source := self.mounts.get(target):
                return Path(source, inside.relative_to(target)) if source.startswith("/") else None
        return None

    def hub_cache(self) -> Path | None:
        container = self.recipe.image is not None
        env = self.recipe.env if container else {**os.environ, **self.recipe.env}
        home = env.get("HOME", "/root" if container else "~")
        hub = (
            env.get("HF_HOME", f"{env.get('XDG_CACHE_HOME', f'{home}/.cache')}/huggingface")
            + "/hub"
        )
        chosen = self.recipe.args.get("--download-dir") or [env.get("HF_HUB_CACHE", hub)]
        return self.on_host(chosen[0])

    def scripts(self) -> list[str]:
        """Reads the shell scripts that its command runs, as far as they are in sight."""
        return list(self._search[1].values())

    def settings(self) -> str:
        """Reads the file that `--config` names, if it is in sight."""
        name = "".join(self.recipe.args.get("--config") or [])
        with suppress(OSError):
            if name and (path := self.on_host(name)) and path.stat().st_size <= MAX_SCRIPT_BYTES:
                return path.read_text(errors="replace")
        return ""

    def named(self) -> dict[str, Path]:
        """Returns what exists of the paths that its command, variables and scripts name."""
        return self._search[0]

    @cached_property
    def _search(self) -> tuple[dict[str, Path], dict[str, str]]:
        named: dict[str, Path] = {}
        scripts: dict[str, str] = {}
        values = [value for name, value in self.recipe.env.items() if name != "PATH"]
        unread = [(" ".join([*self.recipe.argv, *values]), "."), (self.settings(), ".")]
        while unread:
            for name, path in self._paths_in(*unread.pop()):
                if name not in named and len(scripts) < MAX_SCRIPTS and (text := _script(path)):
                    scripts[name] = text
                    unread.append((text, str(PurePosixPath(name).parent)))
                named[name] = path
        return named, scripts

    def _paths_in(self, text: str, folder: str) -> Iterator[tuple[str, Path]]:
        """Yields the paths in a text. One may follow a variable, or be relative to a folder."""
        text = _OUTPUTS_AND_COMMENTS.sub("", text)
        text = _VARIABLE.sub(lambda found: self.recipe.env.get(found[1], " "), text)
        words = [word for word in dict.fromkeys(_PATH.findall(text)) if re.search(r"[./]", word)]
        bases = dict.fromkeys([folder, *re.findall(r"\bcd +[\"']?([\w./-]+)", text)[:5]])
        for word in filter(lambda each: each.strip("./~"), words[:MAX_NAMES]):
            for name in (word, *(f"{base}/{word}" for base in bases if base not in ("", "."))):
                if (path := self.on_host(name := os.path.normpath(name))) and os.path.exists(path):
                    yield name, path


def _script(path: Path) -> str | None:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_SCRIPT_BYTES:
            text = path.read_text(errors="replace")
            return text if path.suffix in (".sh", ".bash") or _SHELL.match(text) else None
    return None
