"""Changes an engine's arguments in a Compose service, and leaves its variables where they are."""

import re
import shlex
from collections.abc import Callable
from difflib import SequenceMatcher

from gatekeeper.recipes.engine_args import EngineArgs
from gatekeeper.setup.patch.yaml_text import Path, YamlText

_REFERENCE = re.compile(r"\$\$|\$\{(?:[^{}]|\{[^{}]*\})*\}|\$\w+")
_STAND_IN = re.compile(r"COMPOSEVARIABLE(\d+)X")
_SHELL_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""", re.DOTALL)


class _Template:
    """Turns Compose's text into what a shell would read, and back."""

    def __init__(self) -> None:
        self._references: list[str] = []
        self._sources: dict[str, str] = {}  # how each word of a one-string command was quoted

    def words(self, value: str | list[str]) -> list[str]:
        if isinstance(value, list):
            return [_REFERENCE.sub(self._stand_in, each) for each in value]
        words = []
        for source in _SHELL_WORD.findall(_REFERENCE.sub(self._stand_in, value)):
            words.append(word := "".join(shlex.split(source)))
            self._sources[word] = source
        return words

    def text(self, word: str) -> str:
        return _STAND_IN.sub(lambda found: self._references[int(found[1])], word.replace("$", "$$"))

    def line(self, words: list[str]) -> str:
        return self.text(" ".join(self._sources.get(word) or shlex.quote(word) for word in words))

    def _stand_in(self, found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        self._references.append(found[0])
        return f"COMPOSEVARIABLE{len(self._references) - 1}X"


def with_arguments(
    file: YamlText, service: Path, inherited: list[str], change: Callable[[EngineArgs], None]
) -> YamlText:
    """Applies a change to its command line. `inherited` is the entrypoint that it has if none."""
    template, own = _Template(), file.get(*service, "entrypoint")
    head = inherited if own is None else template.words(own)
    tail = template.words(file.get(*service, "command") or [])
    change(args := EngineArgs([*head, *tail], {}))
    argv = args.argv
    boundary = len(argv) if own is not None and not tail else len(head)
    if own is not None:
        file = _with_words(file, (*service, "entrypoint"), template, head, argv[:boundary])
    return _with_words(file, (*service, "command"), template, tail, argv[boundary:])


def _with_words(
    file: YamlText, path: Path, template: _Template, old: list[str], new: list[str]
) -> YamlText:
    if old == new:
        return file
    if not (old and new):
        return file.set(path, [template.text(word) for word in new])
    if isinstance(file.get(*path), str):
        return file.set(path, template.line(new))
    for tag, i, j, k, m in reversed(SequenceMatcher(None, old, new, False).get_opcodes()):
        if tag == "equal":
            continue
        words, paired = [template.text(word) for word in new[k:m]], min(j - i, m - k)
        for offset in range(paired):
            file = file.set((*path, i + offset), words[offset])
        for offset in range(paired, len(words)):
            file = file.insert(path, i + offset, words[offset])
        for position in reversed(range(i + paired, j)):
            file = file.remove((*path, position))
    return file
