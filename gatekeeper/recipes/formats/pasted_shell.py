"""Expands pasted shell text into commands, as a shell would, without running any of it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gates.common.errors import InputError
from gates.common.shell import Node, nodes, source_of, word_nodes
from gates.common.units import clip, plain_text

_UNKNOWN = re.compile(r"\0(\d+)\0")  # stands for a value that cannot be worked out
_PLACEHOLDER = re.compile(r"""<[^\s<>&('"][^<>\n'"\\;]{0,60}(?<! )>""")
_HIDDEN = str.maketrans("<> ", "\ue000\ue001\ue002")  # or a shell would see two redirections
_SHOWN = str.maketrans("\ue000\ue001\ue002", "<> ")
_CONDITIONAL = ("if_statement", "case_statement", "do_group", "list")
_PROMPT = re.compile(r"^[ \t]*(?:\$ |```\w*$)", re.MULTILINE)
_TYPESET = re.compile(r"[\u2013\u2014\u2018\u201c]|-[\w.-]+=[\u2018\u201c]")
_BRACED = re.compile(r"\$\{(\w+)(?:(:?)-(.*))?\}", re.DOTALL)


@dataclass
class Line:
    words: list[str]
    env: dict[str, str]  # set before it, or exported earlier
    placeholders: list[str] = field(default_factory=list)  # its words with an unquoted `<NAME>`
    left_out: list[str] = field(default_factory=list)


class Shell:
    def __init__(self, environ: Mapping[str, str], folder: Path) -> None:
        self.folder = folder
        self.variables = {"HOME": str(Path.home()), **environ, "PWD": str(folder)}
        self.has_moved = False  # by `cd`, which is not followed
        self._problems: list[str] = []
        self._unset: set[str] = set()
        self._exported: set[str] = set()
        self._exports_all = False
        self._sourced: list[str] = []

    def lines(self, text: str) -> Iterator[Line]:
        text = plain_text(text)
        # Web pages add prompts, fences, non-breaking spaces and blanks after a backslash.
        text = re.sub(r"\\[ \t]+\n", "\\\\\n", _PROMPT.sub("", text.replace("\xa0", " ")))
        text = re.sub(r"\\(?=\n[ \t]*\n)", "", text)  # the parser would go on past an empty line
        text = _PLACEHOLDER.sub(lambda match: match[0].translate(_HIDDEN), text)
        tree = list(nodes(text.rstrip().removesuffix("\\")))
        if broken := [node for node in tree if node.is_broken]:
            place = f"line {broken[0].line}, near {clip(_text(broken[0]), 40)!r}"
            raise InputError(f"The command cannot be read at {place}. Check its quotes.")
        for node in tree:
            parent = node.parent.type if node.parent else ""
            if node.type == "variable_assignment" and parent != "command":
                self.variables |= (assigned := self._lasting_assignment(node))
                if self._exports_all:
                    self._exported |= assigned.keys()
            elif node.type in ("declaration_command", "unset_command"):
                self._declare(node)
            elif node.type == "command" and parent != "command_substitution":
                yield (line := self._line(node))
                self._follow(line.words)

    def unset(self, name: str) -> str:
        """Returns what stands for a variable that has no value."""
        mark = self._unknown(f"The command uses ${name}, which is not set")
        self._unset.add(mark)
        return mark

    def is_unset(self, value: str) -> bool:
        return value in self._unset

    def require_known(self, texts: Iterable[str]) -> None:
        """Refuses a text with a value that could not be worked out. Others may have one."""
        for text in texts:
            if found := _UNKNOWN.search(text):
                raise InputError(f"{self._problems[int(found[1])]}. Write its value instead.")

    def _unknown(self, problem: str) -> str:
        self._problems.append(problem)
        return f"\0{len(self._problems) - 1}\0"

    def _declare(self, command: Node) -> None:
        """Follows `export`, `declare`, `unset` and their like."""
        verb, *words = (source_of(each).partition("=")[0] for each in command.children)
        names = {word.removesuffix("+") for word in words if not word.startswith("-")}
        options = "".join(word for word in words if word.startswith("-"))
        if verb == "unset":
            self.variables = {k: v for k, v in self.variables.items() if k not in names - {"HOME"}}
        if verb == "unset" or (verb == "export" and "n" in options):
            self._exported -= names
        elif verb == "export" or "x" in options:
            self._exported |= names

    def _follow(self, words: list[str]) -> None:
        """Notes what a command does to the environment of those after it."""
        if words[:1] in (["source"], ["."]) and not words[-1].endswith("/activate"):
            self._sourced.append(_UNKNOWN.sub("...", " ".join(words)))
        elif words[:1] in (["cd"], ["pushd"]):
            self.has_moved = True
        elif words[:1] == ["set"]:
            for option in filter(re.compile(r"[-+]\w*a").match, words):
                self._exports_all = option[0] == "-"

    def _line(self, command: Node) -> Line:
        exported = {k: v for k, v in self.variables.items() if k in self._exported}
        line = Line([], exported, left_out=list(self._sourced))
        for each in command.children:
            if each.type == "variable_assignment":
                line.env |= self._assignment(each)
        for word in (*word_nodes(command), *_words_after_redirections(command)):
            value = self._expand(word)
            line.words += value.split() if word.type.endswith("expansion") else [value]
            if any(p.type == "word" and "\ue000" in source_of(p) for p in (word, *word.children)):
                line.placeholders.append(value)
        return line

    def _lasting_assignment(self, node: Node) -> dict[str, str]:
        """Reads one that holds for the later commands, unless it may never be reached."""
        assigned, outer = self._assignment(node), node
        while outer.parent:
            is_first = outer.parent.type == "list" and not outer.prev_sibling
            if outer.parent.type in _CONDITIONAL and not (is_first or _follows_success(outer)):
                return {n: self._unknown(f"${n} is set under a condition") for n in assigned}
            outer = outer.parent
        return assigned

    def _assignment(self, node: Node) -> dict[str, str]:
        value = node.child_by_field_name("value")
        name, text = source_of(node.children[0]), self._expand(value) if value else ""
        if value and value.type == "array":
            text = self._unknown(f"${name} is an array")
        elif any(each.type == "+=" for each in node.children):
            text = self.variables.get(name, "") + text
        return {name: text}

    def _expand(self, node: Node, first: bool = True) -> str:
        source = _text(node)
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
            return self._unknown(f"{clip(source)} cannot be worked out")
        name, colon, default = match.groups()
        value = self.variables.get(name)
        if default is not None and (value is None or (colon and not value)):
            inner = next(node for node in nodes(f'x "{default}"') if node.type == "string")
            return self._quoted(inner)
        return self.unset(name) if value is None else value

    def _substitution(self, source: str) -> str:
        if source.strip("$()` ") != "pwd":
            return self._unknown(f"{clip(source)} would run a command")
        return str(self.folder)


def _text(node: Node) -> str:
    return source_of(node).translate(_SHOWN)


def _follows_success(node: Node) -> bool:
    """Tells whether it comes after `&&` in a line such as `cd x && export A=1 && vllm serve`."""
    chain = node.parent
    while chain and chain.parent and chain.parent.type == "list":
        chain = chain.parent
    return bool(chain and chain.type == "list" and not re.search(r"\[ |test |\|\|", _text(chain)))


def _words_after_redirections(command: Node) -> list[Node]:
    """Finds the arguments in `command > log --flag`, which the parser gives to the redirection."""
    statement = command.parent
    if not statement or statement.type != "redirected_statement":
        return []
    return [
        w for each in statement.children for w in each.children_by_field_name("destination")[1:]
    ]


def _unescape(text: bytes) -> str:
    shown = text.decode().translate(_SHOWN)
    return re.sub(r'\\([$`"\\\n])', lambda match: match[1].strip("\n"), shown)
