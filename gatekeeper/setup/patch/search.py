"""Finds the patch by trying edits. Each is kept only if Compose reads the result as intended."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gatekeeper.recipes.credentials import is_secret
from gatekeeper.recipes.formats.compose import Filed, Project
from gatekeeper.recipes.overlay import as_filed
from gatekeeper.recipes.recipe import Change, Recipe
from gatekeeper.recipes.redaction import MASK, Redactor
from gatekeeper.runtimes.docker.compose import PORTS
from gatekeeper.setup.files import back_up, replace_text
from gatekeeper.setup.patch.edits import Edits
from gatekeeper.setup.patch.variables import (
    changed_names,
    guesses,
    references,
    with_moved_port,
    with_other_default,
    with_variable,
)
from gatekeeper.setup.patch.yaml_text import CannotEdit, YamlText
from gatekeeper.setup.patch.yaml_text import Path as YamlPath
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
    theirs: list[str]  # those that differ by the operator's own doing, and are left alone
    overridden: list[str]  # variables that it changes, and that this shell sets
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

    def apply(self, state: Path) -> Path | None:
        """Changes the files, and returns the folder with their backups."""
        for path in self.files:
            if _read(path) != self.before[path]:
                raise InputError(f"{path} has just been changed by someone else. Try again.")
        try:
            backups = back_up(self.files, state)
            for path in self.files:
                replace_text(path.resolve(), self.after[path])
        except OSError as error:
            raise InputError(f"{error.filename} cannot be written: {error.strerror}.") from None
        return backups


def find_patch(
    project: Project,
    serving: Recipe,
    environ: Mapping[str, str],
    gaps: Callable[[Filed], Gaps],
    ours: Collection[str],
) -> Patch:
    """Closes the gaps that are `ours`, and leaves every other as it is."""
    search = _Search(project, serving, environ, gaps, ours)
    before = dict(search.texts)
    if search.open.keys() - {PORTS}:
        search.try_variables()
    for name in list(search.open):
        if gap := search.open.get(name):
            any(map(search.keep_if_better, search.edits_for(gap)))
    theirs = [name for name in search.gaps if name not in ours]
    changed = {name for path in before for name in changed_names(before[path], search.texts[path])}
    overridden = sorted(changed & os.environ.keys() & search.variables)
    left, redactor = list(search.open), search.redactor
    return Patch(before, search.texts, search.env_files, left, theirs, overridden, redactor)


class _Search:
    def __init__(
        self,
        project: Project,
        serving: Recipe,
        environ: Mapping[str, str],
        gaps: Callable[[Filed], Gaps],
        ours: Collection[str],
    ) -> None:
        self._ours = ours
        self._project, self._serving, self._environ, self._gaps_of = project, serving, environ, gaps
        self._folder = project.folder or Path()
        self.env_files = project.env_files or [self._folder / ".env"]
        filed = project.read(environ)
        self._other_services = filed.other_services
        self.gaps, self.variables = gaps(filed), project.variables(environ, with_ports=True)
        self.texts = {path: _read(path) for path in (*project.files, *self.env_files)}
        self.redactor = Redactor()
        self.redactor.learn(serving)
        self.redactor.learn(as_filed(filed.recipe, serving))

    @property
    def open(self) -> Gaps:
        return {name: gap for name, gap in self.gaps.items() if name in self._ours}

    def try_variables(self) -> None:
        """Sets variables in the .env file, where the service has one for the purpose."""
        if not (env_file := self._env_file):
            return
        at_first = self.open
        for name in sorted(self._project.variables(self._environ)):
            reached = dict(at_first)
            with suppress(InputError):
                traced = self._gaps_of(self._project.read({**self._environ, name: TRACER}))
                reached = {key: gap for key, gap in reached.items() if traced.get(key) != gap}
            for gap in reached.values():
                if gap.setting in self.open and gap.setting != PORTS and not _is_secret(gap):
                    texts = (with_variable(self.texts[env_file], name, v) for v in guesses(gap))
                    any(self.keep_if_better({env_file: text}) for text in texts)

    @property
    def _env_file(self) -> Path | None:
        """Returns the file to set a variable in, unless the containers would get it too."""
        env_file = self.env_files[-1]
        passed_in = re.compile(
            rf"env_file\W[^:]*(path:[^:]*)?(?<![\w.-]){re.escape(env_file.name)}"
        )
        is_passed_in = any(passed_in.search(self.texts[path]) for path in self._project.files)
        return None if is_passed_in else env_file

    def edits_for(self, gap: Change) -> Iterator[Texts]:
        """Yields edits of each file that has the service, from the one that has the last word."""
        service = ("services", self._project.service or "")
        for path in reversed(self._project.files):
            if _is_secret(gap) or not (file := YamlText(self.texts[path])).get(*service):
                continue
            yield from ({path: text} for text in with_other_default(file.text, gap))
            if gap.setting == PORTS:
                yield from self._port_edits(path, service, gap)
            for edit in Edits(file, service, self._serving, self._folder).for_gap(gap):
                with suppress(CannotEdit, InputError, ValueError):
                    text = edit().text
                    # A setting that goes may take its variable along.
                    if len(references(file.text) - references(text)) <= (gap.after == "-"):
                        yield {path: text}

    def _port_edits(self, path: Path, service: YamlPath, gap: Change) -> Iterator[Texts]:
        """Yields the port's line with its variable kept, and with that set in .env as well."""
        for text, values in with_moved_port(YamlText(self.texts[path]), service, gap):
            yield {path: text}
            if env_file := self._env_file:
                lines = self.texts[env_file]
                for name, value in values.items():
                    is_set = with_variable(lines, name, None) != lines
                    lines = with_variable(lines, name, value) if is_set else lines
                yield {path: text, env_file: lines}

    def keep_if_better(self, change: Texts) -> bool:
        if (texts := self.texts | change) == self.texts:
            return False
        if any(self._secrets_in(change[e]) > self._secrets_in(self.texts[e]) for e in change):
            return False
        with suppress(InputError), self._as_project(texts) as project:
            gaps = self._gaps_of(filed := project.read(self._environ))
            theirs = {name: gap for name, gap in self.gaps.items() if name not in self._ours}
            if not (gaps.keys() < self.gaps.keys() and theirs.items() <= gaps.items()):
                return False
            # The text alone does not show those that an anchor lent to the service.
            variables = project.variables(self._environ, with_ports=True)
            removed = sum(self.gaps[name].after == "-" for name in self.gaps.keys() - gaps.keys())
            keeps_variables = len(self.variables - variables) <= removed
            if keeps_variables and filed.other_services == self._other_services:
                self.texts, self.gaps, self.variables = texts, gaps, variables
                return True
        return False

    def _secrets_in(self, text: str) -> int:
        return str(self.redactor.settings(text)).count(MASK)

    @contextmanager
    def _as_project(self, texts: Texts) -> Iterator[Project]:
        with TemporaryDirectory() as folder:
            copies = {path: Path(folder, f"{at}-{path.name}") for at, path in enumerate(texts)}
            for path, copy in copies.items():
                copy.write_bytes(texts[path].encode())
            files = [copies[path] for path in self._project.files]
            env_files = [copies[path] for path in self.env_files]
            yield replace(self._project, files=files, env_files=env_files)


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode() if path.exists() else ""
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text ({error}).") from None


def _is_secret(gap: Change) -> bool:
    return gap.after != "-" and is_secret(gap.setting.rpartition(" ")[2])
