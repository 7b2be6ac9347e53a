"""Expands pasted shell text into commands, as a shell would, without running any of it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from gates.common.errors import InputError
from gates.common.shell import Node, nodes, source_of, word_nodes
from gates.common.units import clip

UNSET = "\0"  # brackets the name of a variable that has no value

_PROMPT = re.compile(r"^[ \t]*(?:\$ |```\w*$)", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TYPESET = re.compile(r"[\u2013\u2014\u2018\u201c]|-[\w.-]+=[\u2018\u201c]")
_BRACED = re.compile(r"\$\{(\w+)(?:(:?)-(.*))?\}", re.DOTALL)


@dataclass
class Line:
    words: list[str]
    env: dict[str, str]  # set before it, or exported earlier


class Shell:
    def __init__(self, environ: Mapping[str, str], folder: Path) -> None:
        self.folder = folder
        self.variables = {"HOME": str(Path.home()), **environ, "PWD": str(folder)}

    def lines(self, text: str) -> Iterator[Line]:
        text = _COLOUR.sub("", text)
        # Web pages add prompts, fences, non-breaking spaces and blanks after a backslash.
        text = re.sub(r"\\[ \t]+\n", "\\\\\n", _PROMPT.sub("", text.replace("\xa0", " ")))
        exported: dict[str, str] = {}
        tree = list(nodes(text.replace("\r\n", "\n").rstrip().removesuffix("\\")))
        if broken := [node for node in tree if node.is_broken]:
            place = f"line {broken[0].line}, near {clip(source_of(broken[0]), 40)!r}"
            raise InputError(f"The command cannot be read at {place}. Check its quotes.")
        for node in tree:
            parent = node.parent.type if node.parent else ""
            if node.type == "variable_assignment" and parent != "command":
                self.variables |= (assigned := self._assignment(node))
                if parent == "declaration_command":
                    exported |= assigned
            elif node.type == "command" and parent != "command_substitution":
                own = [
                    self._assignment(each)
                    for each in node.children
                    if each.type == "variable_assignment"
                ]
                words = [self._expand(word) for word in word_nodes(node)]
                yield Line(words, exported | {k: v for pair in own for k, v in pair.items()})

    def _assignment(self, node: Node) -> dict[str, str]:
        value = node.child_by_field_name("value")
        return {source_of(node.children[0]): self._expand(value) if value else ""}

    def _expand(self, node: Node, first: bool = True) -> str:
        source = source_of(node)
        match node.type:
            case "raw_string":
                return source[1:-1]
            case "string":
                return self._quoted(node)
            case "concatenation" | "command_name":
                return "".join(self._expand(part, not at) for at, part in enumerate(node.children))
            case "simple_expansion" | "expansion":
                return self._variable(source.strip())
            case "command_substitution":
                return self._substitution(source.strip())
        if first and _TYPESET.match(source):
            place = f"line {node.line}"
            raise InputError(f"{clip(source)} on {place} has a typeset dash or quote. Retype it.")
        if first and re.match(r"~(/|:|$)", source):
            source = self.variables["HOME"] + source[1:]
        return re.sub(r"\\(.)", lambda match: match[1].strip("\n"), source, flags=re.DOTALL)

    def _quoted(self, node: Node) -> str:
        text, parts, at = node.text, [], 1
        for child in node.named_children:
            if child.type != "string_content":
                start = text.index(
                    source_of(child).strip().encode(), child.start_byte - node.start_byte
                )
                parts += [_unescape(text[at:start]), self._expand(child)]
                at = child.end_byte - node.start_byte
        return "".join([*parts, _unescape(text[at:-1])])

    def _variable(self, source: str) -> str:
        match = _BRACED.fullmatch(source if "{" in source else f"${{{source[1:]}}}")
        if not match:
            raise InputError(f"{clip(source)} cannot be worked out. Write its value instead.")
        name, colon, default = match.groups()
        value = self.variables.get(name)
        if default is not None and (value is None or (colon and not value)):
            inner = next(node for node in nodes(f'x "{default}"') if node.type == "string")
            return self._quoted(inner)
        return f"{UNSET}{name}{UNSET}" if value is None else value

    def _substitution(self, source: str) -> str:
        if source.strip("$()` ") != "pwd":
            raise InputError(f"{clip(source)} would run a command. Write its value instead.")
        return str(self.folder)


def _unescape(text: bytes) -> str:
    return re.sub(r'\\([$`"\\\n])', lambda match: match[1].strip("\n"), text.decode())
