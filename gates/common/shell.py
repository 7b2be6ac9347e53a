"""Parses shell syntax, in time that is in proportion to the text. Nothing here runs it."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePosixPath

import tree_sitter
import tree_sitter_bash

from gates.common.errors import InputError

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ash", "ksh"})

# The parser takes quadratic time over some broken scripts, so it gets a budget for a long one.
SHORT_BYTES = 1000
CPU_SECONDS_A_BYTE = 30e-6  # twenty times what a sound script takes
# An error after a pipeline is a single step, however long that takes, so steps are limited too.
LONG_PIPELINE, MANY_PIPES = 500, 4000
STEPS_WITH_MANY_PIPES = 50  # of a hundred operations each; the text of a here-document takes none
MAX_DEPTH = 100
_CHAINS = ("list", "pipeline", "binary_expression", "redirected_statement")  # deep but not nested

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_WORD_PART = re.compile(
    r"""([ \t\r\n]+)|'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)|([^ \t\r\n'"\\]+)|(.)""", re.DOTALL
)


class TooIntricate(InputError):
    def __init__(self) -> None:
        super().__init__("The command is too broken or too deeply nested to be read.")


@dataclass(eq=False, slots=True)
class Node:
    """A node of the syntax tree. The library's own would search for its neighbours each time."""

    type: str
    source: bytes = field(repr=False)  # of the whole script
    start_byte: int
    end_byte: int
    is_named: bool
    is_broken: bool
    field_name: str | None
    parent: "Node | None" = field(repr=False)
    prev_sibling: "Node | None" = field(repr=False)
    depth: int
    children: list["Node"] = field(default_factory=list, repr=False)

    @property
    def text(self) -> bytes:
        return self.source[self.start_byte : self.end_byte]

    @property
    def line(self) -> int:
        return self.source.count(b"\n", 0, self.start_byte) + 1

    @property
    def named_children(self) -> list["Node"]:
        return [each for each in self.children if each.is_named]

    @property
    def prev_named_sibling(self) -> "Node | None":
        sibling = self.prev_sibling
        while sibling and not sibling.is_named:
            sibling = sibling.prev_sibling
        return sibling

    def children_by_field_name(self, name: str) -> list["Node"]:
        return [each for each in self.children if each.field_name == name]

    def child_by_field_name(self, name: str) -> "Node | None":
        return next((each for each in self.children if each.field_name == name), None)


def parse(source: bytes) -> Node:
    """Returns a script's syntax tree. Only a long one can be `TooIntricate`."""
    cursor, parent = _parse_within_budget(source).walk(), None
    while True:
        node = _copy(cursor, source, parent)
        if node.depth > MAX_DEPTH and len(source) > SHORT_BYTES:
            raise TooIntricate
        if cursor.goto_first_child():
            parent = node
            continue
        while not cursor.goto_next_sibling():
            if not (cursor.goto_parent() and parent):
                return node
            node, parent = parent, parent.parent


def _parse_within_budget(source: bytes) -> tree_sitter.Tree:
    parser = tree_sitter.Parser(_BASH)
    if len(source) <= SHORT_BYTES:
        return parser.parse(source)
    deadline = time.thread_time() + 0.25 + len(source) * CPU_SECONDS_A_BYTE
    steps, many_pipes = count(), _has_many_pipes(source)

    def is_spent(*_: object) -> bool:
        return time.thread_time() > deadline or (many_pipes and next(steps) > STEPS_WITH_MANY_PIPES)

    try:  # it reports progress only on text that it reads through a function
        return parser.parse(lambda at, _: source[at : at + 4096], progress_callback=is_spent)
    except ValueError:
        raise TooIntricate from None


def _has_many_pipes(source: bytes) -> bool:
    lists = re.split(rb"\|\||&&|;|(?<![|\\])\n", source)
    pipes = [each.count(b"|") for each in lists]
    return max(pipes) > LONG_PIPELINE or sum(pipes) > MANY_PIPES


def _copy(cursor: tree_sitter.TreeCursor, source: bytes, parent: Node | None) -> Node:
    own = cursor.node
    assert own
    depth = parent.depth if parent else 0
    node = Node(
        type=own.type,
        source=source,
        start_byte=own.start_byte,
        end_byte=own.end_byte,
        is_named=own.is_named,
        is_broken=own.is_error or own.is_missing,
        field_name=cursor.field_name,
        parent=parent,
        prev_sibling=parent.children[-1] if parent and parent.children else None,
        depth=depth if own.type in _CHAINS else depth + 1,
    )
    if parent:
        parent.children.append(node)
    return node


def short_pieces(source: bytes) -> Iterator[bytes]:
    """Cuts a script into pieces that can always be parsed, between commands where it can."""
    at = 0
    while len(source) - at > SHORT_BYTES:
        window = (at + SHORT_BYTES // 2, at + SHORT_BYTES)
        ends = (source.rfind(mark, *window) + 1 for mark in (b"\n", b";", b"&", b"|", b" "))
        end = next(filter(None, ends), window[1])
        yield source[at:end]
        at = end
    yield source[at:]


def nodes(script: str) -> Iterator[Node]:
    """Yields every node of a script's syntax tree, in the order of its text."""
    pending = [parse(script.encode(errors="replace"))]
    while pending:
        node = pending.pop()
        yield node
        pending += reversed(node.children)


def word_nodes(command: Node) -> list[Node]:
    return command.children_by_field_name("name") + command.children_by_field_name("argument")


def source_of(node: Node) -> str:
    return node.text.decode(errors="replace")


def unquote(source: str) -> str:
    try:
        return " ".join(split(source))
    except ValueError:
        return source


def script_position(words: list[str]) -> int | None:
    """Returns where the script is in `sh -c SCRIPT`, if that is what `words` are."""
    if words and PurePosixPath(words[0]).name in SHELLS | {"su"}:
        for position, word in enumerate(words[1:-1], 1):
            if word.startswith("-") and not word.startswith("--") and "c" in word:
                return position + (2 if words[position + 1 : -1][:1] == ["--"] else 1)
    return None


def split_words(line: str) -> list[str]:
    """Splits a command at its blanks, across continued lines. Raises ValueError at open quotes."""
    return split(re.sub(r"\\[ \t]*\r?\n", " ", line))


def split(text: str) -> list[str]:
    """Does what `shlex.split` does, which takes quadratic time over a long word."""
    words: list[list[str]] = [[]]
    for part in _WORD_PART.finditer(text):
        if part[6]:
            raise ValueError("No escaped character" if part[6] == "\\" else "No closing quotation")
        if part[1]:
            words.append([])
        elif part[3]:
            words[-1].append(re.sub(r'\\(["\\])', r"\1", part[3]))
        else:
            words[-1].append(part[part.lastindex or 0])
    return ["".join(parts) for parts in words if parts]
