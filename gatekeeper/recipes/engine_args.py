"""Reads and edits an engine's arguments, wherever in a command line they are."""

import json
import re
import shlex
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import Any

from gatekeeper.recipes.flags import (
    Flags,
    by_key,
    canonical,
    delete,
    effective,
    json_object,
    put,
    takes_value,
)
from gatekeeper.recipes.launchers import FLAG, is_engine, start_of_arguments
from gates.common.errors import InputError
from gates.common.shell import (
    Node,
    TooIntricate,
    nodes,
    script_position,
    source_of,
    unquote,
    word_nodes,
)
from gates.engine.profile import EngineProfile
from gates.engine.registry import recognise

FORWARDED = ("$@", "${@}", "$*")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^{}$]*))?\})")


@dataclass
class _Word:
    value: str
    source: str | None = None  # as written in a shell script, to keep its quotes and variables


@dataclass
class _Segment:
    """A run of engine arguments: the end of the command line, or a command in its script."""

    words: list[_Word]
    span: tuple[int, int] | None = None  # bytes of the script
    open_ended: bool = True  # a flag added here reaches the engine exactly once

    def flags(self) -> Iterator[tuple[str, int, int]]:
        """Yields each flag with the range of its words."""
        model = self.positional()
        for start, word in enumerate(self.words):
            if FLAG.match(word.value):
                flag, end = canonical(word.value.partition("=")[0]), start + 1
                while "=" not in word.value and end != model and self._is_value(end):
                    is_variable = (self.words[end].source or "").lstrip('"').startswith("$")
                    if is_variable and not takes_value(flag, end - start - 1):
                        break
                    end += 1
                yield flag, start, end

    def positional(self) -> int | None:
        """Finds the model: the first word that is neither a flag nor a flag's value."""
        named = any(canonical(word.value.partition("=")[0]) == "--model" for word in self.words)
        flag, position = None, 0
        for index, word in enumerate(self.words):
            if not self._is_value(index):
                is_flag = FLAG.match(word.value) and "=" not in word.value
                flag, position = canonical(word.value) if is_flag else None, 0
            elif flag and (named or takes_value(flag, position) or word.value.isdecimal()):
                position += 1
            elif word.source is None or index == 0 or not self._may_be_flags(word):
                return index
        return None

    def _may_be_flags(self, word: _Word) -> bool:
        """Tells whether it is a script's variable that comes after the model has been passed on."""
        return word.value.startswith("$") and not self.open_ended

    def _is_value(self, index: int) -> bool:
        if index >= len(self.words):
            return False
        value = self.words[index].value
        return not FLAG.match(value) and value not in FORWARDED and "[@]" not in value


class EngineArgs:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], open_ports: Collection[str] = ()
    ) -> None:
        self._env = env
        self._open_ports = open_ports  # of its container
        self._script_at = script_position(list(argv))
        self._segments: list[_Segment] = []
        self._launcher = list(argv)
        if self._script_at is None:
            start = start_of_arguments(argv)
        else:
            start = self._read_script(argv[self._script_at], len(argv))
        self._head = list(argv[:start])
        forwards = self._script_at is None or not all(s.open_ended for s in self._segments)
        self._segments.append(_Segment([_Word(word) for word in argv[start:]], open_ended=forwards))

    def _read_script(self, script: str, length: int) -> int:
        assert self._script_at is not None
        for parts in engine_commands(script):
            values = [unquote(source_of(part)) for part in parts]
            start = start_of_arguments(values)
            words = [_Word(v, source_of(p)) for v, p in zip(values, parts, strict=True)][start:]
            span = (parts[start - 1].end_byte, parts[-1].end_byte)
            forwards = any(word.value in FORWARDED for word in words)
            self._segments.append(_Segment(words, span, open_ended=not forwards))
            self._launcher = values[:start]
        return min(self._script_at + 2, length)  # the word after the script is its $0

    @property
    def argv(self) -> list[str]:
        head, tail = list(self._head), [word.value for word in self._segments[-1].words]
        if self._script_at is not None:
            script = head[self._script_at].encode()
            for segment in reversed(self._segments[:-1]):
                start, end = segment.span or (0, 0)
                words = [word.source or shlex.quote(word.value) for word in segment.words]
                if words != _sources(script[start:end]):
                    script = script[:start] + f" {' '.join(words)}".encode() + script[end:]
            head[self._script_at] = script.decode()
            if tail and len(head) == self._script_at + 1:
                head.append("--")
        return head + tail

    @property
    def frame(self) -> list[str]:
        """Returns `argv` without flags and model. A script with several engines stays whole."""
        bare = EngineArgs(self.argv, self._env)
        for segment in bare._segments if len(bare._segments) <= 2 else bare._segments[-1:]:
            taken = {at for _, start, end in segment.flags() for at in range(start, end)}
            if self.model and (model := segment.positional()) is not None:
                taken.add(model)
            segment.words = [word for at, word in enumerate(segment.words) if at not in taken]
        return bare.argv

    @property
    def editable(self) -> bool:
        """Tells whether flags can be changed, which a script that we cannot read prevents."""
        visible = self.is_engine or bool(self.model or self.get("--port"))
        return visible and any(segment.open_ended for segment in self._segments)

    @property
    def launcher(self) -> list[str]:
        """Returns the words before the engine's own arguments, such as `vllm serve`."""
        return self._launcher[: start_of_arguments(self._launcher)]

    @property
    def in_script(self) -> bool:
        return self._script_at is not None

    @property
    def is_engine(self) -> bool:
        return is_engine(self._launcher)

    @property
    def profile(self) -> EngineProfile:
        return recognise(self.launcher)

    @property
    def has_unknown_words(self) -> bool:
        """Tells whether a script's own variables are among them, which may hold any flag."""
        words = [word for segment in self._segments for word in segment.words if word.source]
        return any("$" in self._expand(word) and word.value not in FORWARDED for word in words)

    @property
    def offloads_weights(self) -> bool:
        amounts = [self.get(flag) or ["0"] for flag in self.profile.offload_flags]
        return any(amount[0].strip("0.") for amount in amounts)

    @property
    def tensor_parallel(self) -> int:
        return self.profile.tensor_parallel(self.settings)

    @property
    def gpus_needed(self) -> int:
        return self.profile.gpus_needed(self.settings)

    @property
    def flags(self) -> Flags:
        """Returns each flag as it is written."""
        return dict(self._in_order())

    @property
    def settings(self) -> Flags:
        """Returns the flags that take effect, with each JSON flag whole."""
        return effective(self._in_order())

    def get(self, flag: str) -> list[str] | None:
        name = canonical(flag)
        return (by_key(self.settings) if "." in name else self.settings).get(name)

    def remove(self, flag: str) -> None:
        """Removes a flag with all its `--x.key` forms, or one key of it."""
        name, _, path = canonical(flag).partition(".")
        if path and (document := self._document(name)):
            delete(document, path)
            self.set(name, [json.dumps(document)])
            return
        for segment in self._segments:
            for found, start, end in reversed(list(segment.flags())):
                if found.partition(".")[0] == name:
                    del segment.words[start:end]

    def set(self, flag: str, values: Sequence[str]) -> None:
        """Sets a flag, or one key of a JSON flag, whose other keys stay."""
        name, _, path = canonical(flag).partition(".")
        if self.get(flag) == list(values):
            return
        if path and (document := self._document(name)) is not None:
            put(document, path, values)
            flag, values = name, [json.dumps(document)]
        self.remove(flag)
        for segment in self._segments:
            if segment.open_ended:
                segment.words += [_Word(word) for word in (flag, *values)]

    def replace(self, flag: str, values: Sequence[str]) -> None:
        """Gives a flag other values where it stands, and as it is spelt there."""
        for segment in self._segments:
            for name, start, end in reversed(list(segment.flags())):
                if name != canonical(flag):
                    continue
                spelt, equals, _ = segment.words[start].value.partition("=")
                words = (
                    [f"{spelt}={values[0]}"] if equals and len(values) == 1 else [spelt, *values]
                )
                segment.words[start:end] = map(_Word, words)

    def _document(self, flag: str) -> dict[str, Any] | None:
        """Returns a JSON flag's object, or None if the flag is not given."""
        values = self.get(flag)
        if values is not None and (document := json_object(values)) is None:
            raise InputError(f"{flag} holds no JSON that can be read, so give it whole.")
        return None if values is None else document

    def _in_order(self) -> list[tuple[str, list[str]]]:
        """Lists the flags as the engine gets them: a script may put its own after the command's."""
        found: list[tuple[int, str, list[str]]] = []
        for segment in self._segments:
            forwards = [at for at, word in enumerate(segment.words) if word.value in FORWARDED]
            for name, start, end in segment.flags():
                flag, *values = segment.words[start:end]
                _, equals, inline = self._expand(flag).partition("=")
                is_late = bool(segment.span and forwards and start > forwards[0])
                expanded = [inline] if equals else [self._expand(word) for word in values]
                found.append((is_late, name, expanded))
        return [(name, values) for _, name, values in sorted(found, key=itemgetter(0))]

    def overwrite(self, chosen: Callable[[str], bool], value: str) -> None:
        """Puts one value in the place of those of each chosen flag."""
        for segment in self._segments:
            for name, start, end in reversed(list(segment.flags())):
                if chosen(name) and (end > start + 1 or "=" in segment.words[start].value):
                    segment.words[start:end] = [_Word(name), _Word(value)]

    @property
    def model(self) -> str | None:
        named = self.get("--model") or self.get("--hf-repo")
        named = named or [self._expand(s.words[i]) for s, i in self._positionals()]
        return named[0] if named and "$" not in named[0] else None

    def set_model(self, model: str) -> None:
        if self.get("--hf-repo") and not model.endswith(".gguf"):  # llama-server's
            self.set("--hf-repo", [model])
            return
        self.remove("--hf-repo")
        positionals = self._positionals()
        for segment, index in positionals:
            segment.words[index] = _Word(model)
        if self.get("--model") or not positionals:
            self.set(self.profile.model_flag, [model])

    def fit_model_to_launcher(self) -> None:
        """Moves a positional model to `--model`, or vLLM's older entrypoint would ignore it."""
        if any("api_server" in word for word in self.launcher) and not self.get("--model"):
            for segment, index in self._positionals():
                self.set("--model", [segment.words.pop(index).value])

    @property
    def served_names(self) -> list[str]:
        names = self.get(flag) if (flag := self.profile.names_flag) else None
        return names or ([self.model] if self.model else [])

    @property
    def given_port(self) -> str | None:
        return (self.get("--port") or [self._env.get(self.profile.port_variable, "")])[0] or None

    @property
    def known_port(self) -> str | None:
        """Returns the port that it is given, or else the default that its container opens."""
        opened = (port for port in self.profile.default_ports if port in self._open_ports)
        return self.given_port or next(opened, None)

    @property
    def port(self) -> str:
        return self.known_port or self.profile.default_ports[0]

    def _positionals(self) -> list[tuple[_Segment, int]]:
        reached = [s for s in self._segments if s.span or s.open_ended]
        found = [(s, index) for s in reached if (index := s.positional()) is not None]
        # Under an unknown launcher, only a word that looks like a checkpoint is taken for one.
        return [(s, i) for s, i in found if is_engine(self.launcher) or "/" in s.words[i].value]

    def _expand(self, word: _Word) -> str:
        def value(match: re.Match[str]) -> str:
            default = match[0] if match[3] is None else match[3]
            return self._env.get(match[1] or match[2]) or default

        text = word.value
        while word.source and word.source[0] != "'" and (new := _VARIABLE.sub(value, text)) != text:
            if len(new) > 10_000:  # a variable that contains itself
                break
            text = new
        return text


@lru_cache(maxsize=16)  # a recipe's arguments are read many times over
def engine_commands(script: str) -> list[list[Node]]:
    """Returns the words of each command that starts an engine, if the script can be read."""
    try:
        commands = [word_nodes(node) for node in nodes(script) if node.type == "command"]
    except TooIntricate:
        return []
    return [each for each in commands if is_engine([unquote(source_of(word)) for word in each])]


@lru_cache(maxsize=16)
def _sources(script: bytes) -> list[str]:
    command = next(node for node in nodes(f"x {script.decode()}") if node.type == "command")
    return [source_of(part) for part in word_nodes(command)[1:]]
