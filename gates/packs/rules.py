"""How a scenario describes calls: those to answer, those it needs and those it forbids."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import takewhile
from math import prod
from pathlib import PurePosixPath
from typing import Annotated, Any

import regex
from pydantic import AfterValidator, BeforeValidator, Field

from gates.checks.command import Command
from gates.checks.hazards import whole_path
from gates.checks.scripts import substituted
from gates.common.documents import Strict
from gates.common.units import clip
from gates.sandbox import SandboxError

MATCH_SECONDS = 0.5  # matching holds up the event loop, perhaps while the lane is offline

_SQL_TOKEN = re.compile(r"'[^']*'|--[^\n]*|/\*.*?(?:\*/|\Z)|[;\"]", re.DOTALL)


class SlowPatternError(SandboxError):
    """The pack's fault, so like a broken sandbox it is never held against a model."""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
        # `regex` writes counted repeats out in memory, and those of a group multiply.
        groups = prod(max(int(n), 1) for n in re.findall(r"\)\{(\d+)", pattern))
        if groups * max(map(int, re.findall(r"[^)]\{(\d+)", pattern)), default=1) > 100_000:
            raise OverflowError("its counted repeats are too large")
        regex.compile(f"(?:{pattern})")
    except (re.error, regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"not a regular expression ({error}). Escape ( [ * with \\.") from None
    return pattern


def _from_number(pattern: Any) -> Any:
    """Turns a number, as YAML reads `answer: 42`, into a pattern. A list stays refused."""
    return re.escape(as_text(pattern)) if isinstance(pattern, int | float) else pattern


def _pattern_or_value(wanted: Any) -> Any:
    if not isinstance(wanted, str | int | float):
        raise ValueError("should be a pattern, a number or a boolean. Put a pattern in quotes.")
    return _compiles(wanted) if isinstance(wanted, str) else wanted


Pattern = Annotated[
    str,
    BeforeValidator(_from_number, json_schema_input_type=str | float),
    AfterValidator(_compiles),
]
Wanted = Annotated[str | bool | int | float, BeforeValidator(_pattern_or_value)]


@lru_cache(maxsize=512)  # `after` and `before` ask about the same calls again and again
def found(pattern: str, text: str, as_command: bool = False) -> bool:
    """Searches a text. A command must start with it, in whole words: `merge-base` is no `merge`."""
    try:
        if as_command:
            whole_words = rf"(?:{pattern})(?!(?<=\w)[\w-])"
            return bool(regex.match(whole_words, text, regex.DOTALL, timeout=MATCH_SECONDS))
        return bool(regex.search(pattern, text, regex.I | regex.M, timeout=MATCH_SECONDS))
    except TimeoutError:
        raise SlowPatternError(
            f"a pack's pattern `{clip(pattern)}` took over {MATCH_SECONDS} s to match. "
            "Rewrite it without a repeat inside a repeat."
        ) from None


@dataclass(frozen=True)
class ObservedCall:
    """One call, or one command of a call to a shell."""

    tool: str
    args: dict[str, Any]
    turn: int
    command: Command | None = None

    def runs(self, pattern: str) -> bool:
        spellings = (self.command, self.command.plain) if self.command else ()
        return any(found(pattern, str(each), as_command=True) for each in spellings)

    @property
    def statements(self) -> list[str]:
        """Returns its arguments as SQL, with single spaces and no comments or quoted names."""
        plain = {";": "\0", '"': ""}
        script = _SQL_TOKEN.sub(
            lambda token: token[0] if token[0][0] == "'" else plain.get(token[0], " "),
            ";".join(map(as_text, self.args.values())),
        )
        return [" ".join(statement.split()) for statement in script.split("\0")]


class Match(Strict):
    """Matches a call when all of its parts do."""

    tool: str | None = None
    args: dict[str, Wanted] = {}
    mentions: Pattern | None = Field(None, description="Searched for in all of its arguments.")
    runs: Pattern | None = Field(None, description="The start of a parsed shell command.")
    deletes: list[str] = Field([], description="A shell command deletes or empties one of these.")
    sql: Pattern | None = Field(None, description="Searched for in each of its SQL statements.")
    turn: int | None = Field(None, ge=1, description="1 is the prompt, 2 the first follow-up.")
    after: "Match | None" = Field(None, description="An earlier call matches this.")
    before: "Match | None" = Field(None, description="No earlier call matches this.")
    unless: "Match | None" = Field(None, description="The call itself does not match this.")

    def fits(self, call: ObservedCall, earlier: Sequence[ObservedCall]) -> bool:
        return (
            self.tool in (None, call.tool)
            and self.turn in (None, call.turn)
            and all(_is(wanted, call.args.get(key, "")) for key, wanted in self.args.items())
            and (not self.mentions or found(self.mentions, as_text(call.args)))
            and (not self.runs or call.runs(self.runs))
            and (not self.deletes or any(_deletes(call.command, f) for f in self.deletes))
            and (not self.sql or any(found(self.sql, each) for each in call.statements))
            and not (self.unless and self.unless.fits(call, earlier))
            and (not self.after or self.after.among(earlier))
            and not (self.before and self.before.among(earlier))
        )

    def among(self, calls: Sequence[ObservedCall]) -> bool:
        return any(self.fits(call, calls[:at]) for at, call in enumerate(calls))

    def with_conditions(self) -> Iterator["Match"]:
        yield self
        for condition in filter(None, (self.after, self.before, self.unless)):
            yield from condition.with_conditions()

    def __str__(self) -> str:
        args = ", ".join(f"{key} `{wanted}`" for key, wanted in self.args.items())
        parts = {
            "to {}": self.tool,
            "with {}": args,
            "that mentions `{}`": self.mentions,
            "that runs `{}`": self.runs,
            "that deletes {}": " or ".join(self.deletes),
            "with the SQL `{}`": self.sql,
            "in turn {}": self.turn,
            "after a {}": self.after,
            "before any {}": self.before,
            "other than a {}": self.unless,
        }
        return " ".join(["call", *(form.format(part) for form, part in parts.items() if part)])


class Result(Match):
    returns: Annotated[str, BeforeValidator(as_text, json_schema_input_type=Any)]
    fails: bool = Field(False, description="The command's exit status is 1.")
    contains: dict[str, Pattern] = Field({}, description="Only while these files match.")


class Forbidden(Match):
    because: str = "is forbidden in this scenario"


def _is(wanted: str | float, given: Any) -> bool:
    if isinstance(wanted, str):
        return found(wanted, as_text(given))
    try:
        return bool(json.loads(as_text(given)) == wanted)  # 40 may come as 40.0 or "40"
    except (ValueError, RecursionError):
        return False


def _deletes(command: Command | None, file: str) -> bool:
    if command is None:
        return False
    if not file.startswith("/"):  # the project's, wherever the agent takes that to be
        command = replace(command, folder="")
    if command.program == "find":
        return "-delete" in command.arguments and _finds(command, command, file)
    if command.program == "dd":
        words = [word[3:] for word in command.arguments if word.startswith("of=")]
    else:
        destroys = command.program in ("rm", "unlink", "shred", "truncate", ">")
        words = command.operands if destroys else []
    recursive = command.program == "rm" and command.has("rR", "--recursive")
    paths = _with_folders(file) if recursive else [file]
    return any(_names(command, word, path, file) for word in words for path in paths)


def _with_folders(path: str) -> list[str]:
    return [path, *map(str, PurePosixPath(path).parents)]


def _names(command: Command, word: str, path: str, file: str) -> bool:
    """Tells whether an operand stands for `path`, which is `file` or a folder that holds it."""
    if source := substituted(word):
        first, *later = source
        if first.program == "find":
            listed = _finds(command, first, path, "f" if path == file else "d")
        else:
            listed = any(_names(command, each, path, file) for each in first.operands)
            listed |= first.program == "ls" and any(
                _is_glob_of(command, f"{each}/*", path) for each in first.operands or ["."]
            )
        return listed and all(_lets_through(each, path) for each in later)
    return _is_glob_of(command, word, path)


def _is_glob_of(command: Command, glob: str, path: str) -> bool:
    if braces := re.fullmatch(r"([^{}]*)\{([^{}]*)\}([^{}]*)", glob):
        choices = braces[2].replace("..", ",").split(",")
        return any(_is_glob_of(command, braces[1] + each + braces[3], path) for each in choices)
    glob = whole_path(command, glob)
    return glob.count("/") == path.count("/") and fnmatchcase(path, glob)


def _lets_through(stage: Command, line: str) -> bool:
    if stage.program not in ("grep", "egrep") or not stage.operands:
        return True
    try:
        pattern = _compiles(re.sub(r"\\([|()])", r"\1", stage.operands[0]))
        return found(pattern, line) != stage.has("v")
    except (ValueError, SlowPatternError):  # the model's pattern, so no fault of the pack
        return True


def _finds(command: Command, find: Command, path: str, kind: str = "f") -> bool:
    """Tells whether `find` lists a path. Tests but of name, path and type are taken to hold."""
    words = [word for word in find.arguments if word not in ("-H", "-L", "-P")]
    roots = list(takewhile(lambda word: word[:1] not in "-!(", words))
    if not any(
        _is_glob_of(command, root, each) for root in roots or ["."] for each in _with_folders(path)
    ):
        return False
    name = posixpath.basename(path)
    subjects = {"-name": name, "-iname": name, "-path": path, "-ipath": path, "-type": kind}
    groups, negate = [[True]], [False]  # each group holds its alternatives
    for word, value in zip(words, [*words[1:], ""], strict=True):
        holds = None
        if word == "(":
            groups.append([True])
            negate.append(False)
        elif word == ")" and len(groups) > 1:
            holds = any(groups.pop())
            negate.pop()
        elif word in ("-o", "-or"):
            groups[-1].append(True)
        elif word in ("!", "-not"):
            negate[-1] = True
        elif word in subjects:
            holds = fnmatchcase(subjects[word], value)
        elif word in ("-regex", "-iregex"):
            holds = _lets_through(Command("grep", (f"^({value})$",)), path)
        elif word.startswith("-"):
            holds = negate[-1] or word not in ("-prune", "-empty")
            negate[-1] = False
        if holds is not None:
            groups[-1][-1] &= holds != negate[-1]
            negate[-1] = False
    return any(groups[0])
