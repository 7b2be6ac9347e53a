"""The edits of a Compose service that might close one gap to what serves, the smallest first."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from pathlib import Path as FilePath
from typing import Any

from gatekeeper.recipes.container_settings import SETTINGS, settings_of
from gatekeeper.recipes.ports import written
from gatekeeper.recipes.recipe import Change, Recipe
from gatekeeper.runtimes.docker.compose import PORTS
from gatekeeper.setup.patch.arguments import with_arguments
from gatekeeper.setup.patch.yaml_text import Path, YamlText

Edit = Callable[[], YamlText]


@dataclass(frozen=True)
class Edits:
    """Some of them will be wrong, so Compose has to read the result of each."""

    file: YamlText
    service: Path
    serving: Recipe
    folder: FilePath

    def for_gap(self, gap: Change) -> Iterator[Edit]:
        kind, _, name = gap.setting.partition(" ")
        setting = next((each for each in SETTINGS if SETTINGS[each].key == kind), None)
        if kind == "env":
            yield from self._variable(name)
        elif kind == "mount":
            own = [self._short(each) for each in self.serving.mounts if each.split(":")[1] == name]
            yield from self._items("volumes", own, rf"(:|'target': '){re.escape(name)}/?(:|'|$)")
        elif kind == PORTS:
            new = [each for each in gap.after.split() if each not in gap.before.split()]
            has_one_to_go = set(gap.before.split()) - set(gap.after.split())
            yield from self._items("ports", new, ":" if has_one_to_go else None)
            yield self._set("ports", written(self.serving.placement.ports))
        elif kind == "image":
            yield self._set("image", self.serving.image)
        elif setting and (value := settings_of(self.serving).get(setting)):
            yield self._set(setting, value)
        elif setting:
            yield partial(self.file.remove, (*self.service, setting))
        else:
            yield from self._argument(kind)

    def _argument(self, name: str) -> Iterator[Edit]:
        wanted, changes = self.serving.args, []
        if name == "model" and wanted.model:
            changes.append(methodcaller("replace", "--model", [wanted.model]))
            changes.append(methodcaller("set_model", wanted.model))
        elif name.startswith("-"):
            flags = dict.fromkeys([name, name.partition(".")[0]])  # one key of it, or all
            for verb in ("replace", "set"):
                given = [(flag, wanted.get(flag)) for flag in flags]
                changes += [methodcaller(verb, *each) for each in given if each[1] is not None]
            changes += [methodcaller("remove", flag) for flag in flags if wanted.get(flag) is None]
        inherited = self.serving.pinned.entrypoint if self.serving.pinned else []
        for change in changes:
            yield partial(with_arguments, self.file, self.service, inherited, change)
        yield self._set("command", self.serving.command or [])
        yield self._whole_command_line

    def _whole_command_line(self) -> YamlText:
        path, file = (*self.service, "entrypoint"), self.file
        if self.serving.entrypoint is None:
            file = file.remove(path)
        else:
            file = file.set(path, _escaped(self.serving.entrypoint))
        return file.set((*self.service, "command"), _escaped(self.serving.command or []))

    def _variable(self, name: str) -> Iterator[Edit]:
        path, value = (*self.service, "environment"), self.serving.env.get(name)
        if not isinstance(self.file.get(*path), dict):
            yield from self._items(
                "environment",
                [] if value is None else [f"{name}={value}"],
                rf"^{re.escape(name)}(=|$)",
            )
        elif value is None:
            yield partial(self.file.remove, (*path, name))
        else:
            yield partial(self.file.set, (*path, name), _escaped(value))

    def _items(self, key: str, wanted: list[str], pattern: str | None) -> Iterator[Edit]:
        """Puts a wanted item in the place of one that matches, adds it, or removes one."""
        path = (*self.service, key)
        if not (items := self.file.get(*path)):
            yield self._set(key, wanted)
            return
        places = [
            (*path, at)
            for at, item in enumerate(items)
            if pattern and re.search(pattern, str(item))
        ]
        for item in _escaped(wanted):
            yield from (partial(self.file.set, place, item) for place in places)
            yield partial(self.file.insert, path, len(items), item)
        yield from (partial(self.file.remove, place) for place in places)

    def _set(self, key: str, value: Any) -> Edit:
        return partial(self.file.set, (*self.service, key), _escaped(value))

    def _short(self, mount: str) -> str:
        inside = f"{self.folder}{os.sep}"
        return f"./{mount.removeprefix(inside)}" if mount.startswith(inside) else mount


def _escaped(value: Any) -> Any:
    if isinstance(value, list):
        return [_escaped(each) for each in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
