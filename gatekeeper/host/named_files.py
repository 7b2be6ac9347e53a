"""Finds the files that an engine's command, variables and scripts name.

This also runs with the Python of an engine's image, so it needs only the standard library of 3.9.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

MAX_SCRIPT_BYTES = 2**20
MAX_SCRIPTS = 50
MAX_NAMES = 500  # in one script

_PATH = re.compile(r"[\w.~/@+-]{1,250}")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")
_OUTPUTS_AND_COMMENTS = re.compile(r'> *(?:"(?:\$\([^)]*\)|(?!\$\()[^"\n])*"|\S)+|(?m:^[ \t]*#.*)')
_SHELL = re.compile(r"#!.{0,80}sh\b")


@dataclass
class NamedFiles:
    argv: list[str]
    env: dict[str, str]
    workdir: str
    mounts: dict[str, str] | None  # each target's source, or None if it is in no container
    config: str  # what `--config` names
    loaded: list[str]  # the paths that it is known to load, such as its model

    @property
    def bind_sources(self) -> list[Path]:
        return [Path(source) for source in (self.mounts or {}).values() if source.startswith("/")]

    def on_host(self, path: str) -> Path | None:
        """Finds an engine's path on this machine, unless it is in the image or a named volume."""
        if self.mounts is None:
            return Path(self.workdir, os.path.expanduser(path))  # noqa: PTH111
        inside = PurePosixPath(self.workdir, path)
        for target in (inside, *inside.parents):
            if source := self.mounts.get(str(target)):
                return Path(source, inside.relative_to(target)) if source.startswith("/") else None
        return None

    def scripts(self) -> list[str]:
        """Reads the shell scripts that its command runs, as far as they are in sight."""
        return list(self._search[1].values())

    def settings(self) -> str:
        """Reads the file that `--config` names, if it is in sight."""
        path = self.on_host(self.config) if self.config else None
        with suppress(OSError):
            if path and path.stat().st_size <= MAX_SCRIPT_BYTES:
                return path.read_text(errors="replace")
        return ""

    def named(self) -> dict[str, Path]:
        """Returns what exists of the paths that its command, variables and scripts name."""
        return self._search[0]

    @cached_property
    def _search(self) -> tuple[dict[str, Path], dict[str, str]]:
        named: dict[str, Path] = {}
        scripts: dict[str, str] = {}
        values = [value for name, value in self.env.items() if name != "PATH"]
        unread = [(" ".join([*self.argv, *values]), "."), (self.settings(), ".")]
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
        text = _VARIABLE.sub(lambda found: self.env.get(found[1], " "), text)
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
