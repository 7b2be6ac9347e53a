"""Finds the patch by trying edits. Each is kept only if Compose reads the result as intended."""

import difflib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryDirectory

from gatekeeper.recipes.formats.compose import Filed, Project
from gatekeeper.recipes.overlay import as_filed
from gatekeeper.recipes.recipe import Change, Recipe
from gatekeeper.runtimes.docker.compose import PORTS
from gatekeeper.secrets import MASK, Redactor
from gatekeeper.setup.patch.edits import Edits
from gatekeeper.setup.patch.variables import guesses, with_variable
from gatekeeper.setup.patch.yaml_text import CannotEdit, YamlText
from gates.common.errors import InputError

Texts = dict[Path, str]
Gaps = dict[str, Change]

TRACER = "7357"  # a variable's value, to see which settings it reaches


@dataclass
class Patch:
    before: Texts
    after: Texts
    env_files: list[Path]  # their other lines are not shown, since any may be a secret
    left: list[str]  # the settings that no edit could put right
    redactor: Redactor

    @property
    def files(self) -> list[Path]:
        return [path for path, text in self.after.items() if text != self.before[path]]

    @property
    def diff(self) -> str:
        """Returns it as a unified diff, with secrets masked."""
        lines: list[str] = []
        for path in self.files:
            old, new = (re.findall(r".*\n|.+", texts[path]) for texts in (self.before, self.after))
            name, context = os.path.relpath(path), 0 if path in self.env_files else 1
            lines += difflib.unified_diff(old, new, name, name, n=context)
        ended = (
            each if each[-1] == "\n" else f"{each}\n\\ No newline at end of file\n"
            for each in lines
        )
        return "".join(map(self.redactor.settings, ended))

    def apply(self) -> None:
        for path in self.files:
            if _read(path) != self.before[path]:
                raise InputError(f"{path} has just been changed by someone else. Try again.")
        for path in self.files:
            try:
                _write(path.resolve(), self.after[path])
            except OSError as error:
                raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def find_patch(
    project: Project, serving: Recipe, environ: Mapping[str, str], gaps: Callable[[Filed], Gaps]
) -> Patch:
    search = _Search(project, serving, environ, gaps)
    before = dict(search.texts)
    if search.gaps.keys() - {PORTS}:
        search.try_variables()
    for name in list(search.gaps):
        if gap := search.gaps.get(name):
            any(map(search.keep_if_better, search.edits_for(gap)))
    return Patch(before, search.texts, search.env_files, list(search.gaps), search.redactor)


class _Search:
    def __init__(
        self,
        project: Project,
        serving: Recipe,
        environ: Mapping[str, str],
        gaps: Callable[[Filed], Gaps],
    ) -> None:
        self._project, self._serving, self._environ, self._gaps_of = project, serving, environ, gaps
        self._folder = project.folder or Path()
        self.env_files = project.env_files or [self._folder / ".env"]
        filed = project.read(environ)
        self._other_services = filed.other_services
        self.gaps = gaps(filed)
        self.texts = {path: _read(path) for path in (*project.files, *self.env_files)}
        self.redactor = Redactor()
        self.redactor.learn(serving)
        self.redactor.learn(as_filed(filed.recipe, serving))

    def try_variables(self) -> None:
        """Sets variables in the .env file, where the service has one for the purpose."""
        env_file, at_first = self.env_files[-1], self.gaps
        passed_in = re.compile(rf"env_file\W[^:]*(path:[^:]*)?{re.escape(env_file.name)}")
        if any(passed_in.search(self.texts[path]) for path in self._project.files):
            return  # the containers would get the variable too
        for name in sorted(self._project.variables(self._environ)):
            reached = dict(at_first)
            with suppress(InputError):
                traced = self._gaps_of(self._project.read({**self._environ, name: TRACER}))
                reached = {key: gap for key, gap in reached.items() if traced.get(key) != gap}
            for gap in reached.values():
                if gap.setting in self.gaps and gap.setting != PORTS:
                    texts = (with_variable(self.texts[env_file], name, v) for v in guesses(gap))
                    any(self.keep_if_better({env_file: text}) for text in texts)

    def edits_for(self, gap: Change) -> Iterator[Texts]:
        """Yields edits of each file that has the service, from the one that has the last word."""
        service = ("services", self._project.service or "")
        files = {path: YamlText(self.texts[path]) for path in reversed(self._project.files)}
        for path, file in files.items():
            if not file.get(*service):
                continue
            for edit in Edits(file, service, self._serving, self._folder).for_gap(gap):
                try:
                    text = edit().text
                except (CannotEdit, InputError, ValueError):
                    continue
                if self._secrets_in(text) <= self._secrets_in(file.text):
                    yield {path: text}

    def keep_if_better(self, change: Texts) -> bool:
        if (texts := self.texts | change) == self.texts:
            return False
        try:
            filed = self._resolve(texts)
            gaps = self._gaps_of(filed)
        except InputError:
            return False
        if (
            is_better := gaps.keys() < self.gaps.keys()
            and filed.other_services == self._other_services
        ):
            self.texts, self.gaps = texts, gaps
        return is_better

    def _secrets_in(self, text: str) -> int:
        return self.redactor.text(text).count(MASK)

    def _resolve(self, texts: Texts) -> Filed:
        with TemporaryDirectory() as folder:
            copies = {path: Path(folder, f"{at}-{path.name}") for at, path in enumerate(texts)}
            for path, copy in copies.items():
                copy.write_bytes(texts[path].encode())
            files = [copies[path] for path in self._project.files]
            env_files = [copies[path] for path in self.env_files]
            return replace(self._project, files=files, env_files=env_files).read(self._environ)


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error}).") from None


def _write(path: Path, text: str) -> None:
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
