"""Parses shell syntax. Nothing here runs it."""

import re
import shlex
from collections.abc import Iterator
from pathlib import PurePosixPath

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ash", "ksh"})
_BASH = Language(tree_sitter_bash.language())


def parse(source: bytes) -> Node:
    return Parser(_BASH).parse(source).root_node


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
    return (node.text or b"").decode(errors="replace")


def unquote(source: str) -> str:
    try:
        return " ".join(shlex.split(source))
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
    return shlex.split(re.sub(r"\\[ \t]*\r?\n", " ", line))
