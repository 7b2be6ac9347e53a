"""Edits YAML as text, so that all else in the file stays as its author wrote it."""

import json
import re
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

Path = tuple[str | int, ...]

_PLAIN = re.compile(r"[\w./$-][\w./$=@+{}:-]*(?<!:)")
_NOT_TEXT = r"[-+.]?\d.*|\.\w+|y|n|yes|no|on|off|true|false|null"
_LINE_END = re.compile(r"\r\n?|\n")
_WORD = re.compile(r"\S+")
_CONTINUES = "\\"


class CannotEdit(Exception):
    """That place does not exist, or is only borrowed from an anchor."""


@dataclass(frozen=True)
class _Entry:
    """A key with its value, or an item of a list."""

    start: int  # of its key, or of the item
    value: Node
    value_start: int
    end: int
    is_alias: bool


@dataclass(frozen=True)
class YamlText:
    """Each edit returns a new one."""

    text: str

    def get(self, *path: str | int) -> Any:
        """Returns the text, list or mapping that stands at that place itself, or else None."""
        try:
            entry = self._entry(path)
        except CannotEdit:
            return None
        return None if entry.is_alias else _value_of(entry.value)

    def set(self, path: Path, value: Any) -> Self:
        parent = self._node(path[:-1])
        if isinstance(parent, MappingNode) and path[-1] not in _keys(parent):
            return self._insert(parent, len(parent.value), value, str(path[-1]))
        entry = self._entry(path)
        is_scalar = isinstance(entry.value, ScalarNode) and not entry.is_alias
        if is_scalar and isinstance(value, str) and entry.value.value:
            return self._reword(path, value) or self._replace(entry, _scalar(value, '"'))
        if isinstance(parent, SequenceNode):
            return self._replace(entry, json.dumps(value))
        pair = self._pair(parent, str(path[-1]), value, self._indent(entry.start))
        return self._spliced(entry.start, entry.end, pair)

    def insert(self, path: Path, position: int, value: str) -> Self:
        parent = self._node(path)
        if not isinstance(parent, SequenceNode):
            raise CannotEdit
        return self._insert(parent, position, value)

    def remove(self, path: Path) -> Self:
        parent, entry = self._node(path[:-1]), self._entry(path)
        if len(parent.value) == 1:
            return self.remove(path[:-1])
        if not _is_flow(parent):
            start = self._line_start(entry.start)
            end = _LINE_END.search(self.text, entry.end)
            return self._spliced(start, end.end() if end else len(self.text), "")
        entries = self._entries(parent)
        if (position := entries.index(entry)) == 0:
            return self._spliced(entry.start, entries[1].start, "")
        return self._spliced(entries[position - 1].end, entry.end, "")

    @cached_property
    def _root(self) -> Node:
        try:
            root: Node = YAML(typ="safe", pure=True).compose(self.text)
        except YAMLError:
            raise CannotEdit from None
        return root

    @property
    def _newline(self) -> str:
        return first[0] if (first := _LINE_END.search(self.text)) else "\n"

    def _node(self, path: Path) -> Node:
        if not path:
            return self._root
        if (entry := self._entry(path)).is_alias:
            raise CannotEdit
        return entry.value

    def _entry(self, path: Path) -> _Entry:
        parent, step = self._node(path[:-1]), path[-1]
        if isinstance(parent, MappingNode) and step in _keys(parent):
            return self._entries(parent)[_keys(parent).index(str(step))]
        if isinstance(parent, SequenceNode) and isinstance(step, int):
            return self._entries(parent)[step]
        raise CannotEdit

    def _entries(self, parent: Node) -> list[_Entry]:
        entries, after = [], parent.start_mark.index
        for each in parent.value:
            key, value = each if isinstance(parent, MappingNode) else (None, each)
            after = key.end_mark.index if key else after
            start, is_alias = value.start_mark.index, value.start_mark.index < after
            if is_alias and (alias := re.compile(r"\*[^\s,\]}]+").search(self.text, after)):
                start, after = alias.span()
            elif isinstance(value, ScalarNode) and not (value.value or value.style):
                start = after = self.text.index(":" if key else "-", after) + 1  # it is empty
            elif isinstance(value, ScalarNode) or _is_flow(value):
                after = len(self.text[: value.end_mark.index].rstrip())
            else:  # its own end would take in the comments that follow it
                after = self._entries(value)[-1].end
            entries.append(
                _Entry(key.start_mark.index if key else start, value, start, after, is_alias)
            )
        return entries

    def _insert(self, parent: Node, position: int, value: Any, key: str | None = None) -> Self:
        if not (entries := self._entries(parent)):
            raise CannotEdit
        beside = entries[max(position - 1, 0)]
        indent = self._indent(beside.start)
        if key is not None:
            new = self._pair(parent, key, value, indent)
        else:
            style = _style(beside.value)
            new = json.dumps(value) if _is_flow(parent) else f"- {_scalar(value, style)}"
        if _is_flow(parent):
            at, new = (beside.end, f", {new}") if position else (beside.start, f"{new}, ")
        elif position:
            at, new = self._line_end(beside.end), f"{self._newline}{indent}{new}"
        else:
            at, new = self._line_start(beside.start), f"{indent}{new}{self._newline}"
        return self._spliced(at, at, new)

    def _pair(self, parent: Node, key: str, value: Any, indent: str) -> str:
        if _is_flow(parent):
            return f"{json.dumps(key)}: {json.dumps(value)}"
        if isinstance(value, list) and value:
            items = (f"{self._newline}{indent}  - {_scalar(each, None)}" for each in value)
            return f"{_scalar(key, None)}:{''.join(items)}"
        return f"{_scalar(key, None)}: {_scalar(value, None)}"

    def _reword(self, path: Path, value: str) -> Self | None:
        """Changes only the words of a text that differ, and keeps its lines and its quotes."""
        entry = self._entry(path)
        style, at = _style(entry.value), entry.value_start
        if style in ("|", ">"):
            at = self._line_end(at)
        spans = []
        for word in (old := _words(entry.value.value)):
            if (at := self.text.find(_inside(word, style), at, entry.end)) < 0:
                return None
            spans.append((at, at := at + len(_inside(word, style))))
        edited, new = self, _words(value)
        for tag, i, j, k, m in reversed(SequenceMatcher(None, old, new, False).get_opcodes()):
            words = " ".join(_inside(word, style) for word in new[k:m])
            if tag == "replace":
                edited = edited._spliced(spans[i][0], spans[j - 1][1], words)
            elif tag != "equal" and i == 0:
                return None
            elif tag == "delete":
                edited = edited._spliced(spans[i - 1][1], spans[j - 1][1], "")
            elif tag == "insert":
                gap = self._gap_before_a_flag(spans[:i]) if words.startswith("--") else " "
                edited = edited._spliced(spans[i - 1][1], spans[i - 1][1], gap + words)
        written = edited.get(*path)
        if not isinstance(written, str) or _words(written) != new:
            return None
        return edited if style or len(new) > 1 or _scalar(value, None) == value else None

    def _gap_before_a_flag(self, spans: list[tuple[int, int]]) -> str:
        """Returns what the author has put before the last flag, such as a new line."""
        for (_, end), (start, _) in reversed(list(pairwise(spans))):
            if self.text.startswith("--", start):
                return self.text[end:start]
        return " "

    def _replace(self, entry: _Entry, source: str) -> Self:
        return self._spliced(entry.value_start, entry.end, source)

    def _spliced(self, start: int, end: int, source: str) -> Self:
        return type(self)(self.text[:start] + source + self.text[end:])

    def _indent(self, at: int) -> str:
        line = self.text[self._line_start(at) : at]
        return line[: len(line) - len(line.lstrip(" "))]

    def _line_start(self, at: int) -> int:
        return max(self.text.rfind("\n", 0, at), self.text.rfind("\r", 0, at)) + 1

    def _line_end(self, at: int) -> int:
        return end.start() if (end := _LINE_END.search(self.text, at)) else len(self.text)


def _is_flow(node: Node) -> bool:
    """Tells whether it is written in brackets or braces."""
    return isinstance(node, MappingNode | SequenceNode) and bool(node.flow_style)


def _style(node: Node) -> str | None:
    """Returns a text's quote, or the mark of its block."""
    return node.style if isinstance(node, ScalarNode) else None


def _keys(mapping: MappingNode) -> list[str]:
    return [key.value for key, _ in mapping.value]


def _value_of(node: Node) -> Any:
    if isinstance(node, MappingNode):
        return {key.value: _value_of(value) for key, value in node.value}
    if isinstance(node, SequenceNode):
        return [_value_of(each) for each in node.value]
    return node.value


def _words(text: str) -> list[str]:
    return [word for word in _WORD.findall(text) if word != _CONTINUES]


def _inside(word: str, style: str | None) -> str:
    """Returns a word as it is written within quotes of that style."""
    if style == '"':
        return json.dumps(word, ensure_ascii=False)[1:-1]
    return word.replace("'", "''") if style == "'" else word


def _scalar(value: Any, style: str | None) -> str:
    """Writes a value without quotes where no reader could take it for anything but text."""
    is_word = (
        isinstance(value, str) and _PLAIN.fullmatch(value) and re.search(r"[a-z/]", value, re.I)
    )
    if is_word and not style and not re.fullmatch(_NOT_TEXT, value, re.I):
        return str(value)
    return json.dumps(value, ensure_ascii=False)
