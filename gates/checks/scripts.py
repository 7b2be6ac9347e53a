"""Lists the commands that a shell script would run, seeing through quotes and wrappers."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import takewhile

from gates.checks.command import Command, Guard, past_options
from gates.common.shell import (
    SHELLS,
    Node,
    TooIntricate,
    parse,
    script_position,
    short_pieces,
    source_of,
    unquote,
    word_nodes,
)

MAX_NESTING = 8
_MAX_PIPE = 16  # earlier stages that are looked at, so that a long pipeline stays cheap
_MAX_VALUE = 300  # characters of a variable, or of the pipeline that feeds a command
_MAX_PASSES = 32  # through the bodies of a script's loops, beyond the first of each
_MAX_LOOP = 2000  # bytes; a longer one is visited once

# Programs that run another, with those of their options that take a value.
_WRAPPERS = {
    "sudo": {"-u", "-g", "-C", "-D", "--user", "--group"},
    "doas": {"-u"},
    "env": {"-u", "-C"},
    "xargs": {"-I", "-n", "-P", "-d", "-L", "-s", "-a"},
    "nice": {"-n"},
    "timeout": {"-s", "-k"},
    "stdbuf": {"-i", "-o", "-e"},
    "ionice": {"-c", "-n"},
    "setsid": set(),
    "command": set(),
    "exec": set(),
    "nohup": set(),
    "time": set(),
    "busybox": set(),
}
_SSH_VALUED = {"-p", "-i", "-o", "-l", "-F", "-J"}
_EXEC_VALUED = {"-u", "--user", "-w", "--workdir", "-e", "--env", "-n", "--namespace", "-c"}
_WRAPPERS_OWN = re.compile(r"[-\d]|[^=]*=")  # an option, a time limit or a variable
_DIVERTED = re.compile(rb"[ \t]*(\|(?!\|)|[1&]?>(?!&))")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)(?::?\?[^}]{0,80})?\}")


def commands(script: str, depth: int = 0) -> Iterator[Command]:
    """Yields a script's commands, and each output redirection as the program `>` or `>>`.

    What `xargs`, `find -exec` or `while read` hands to a command is its operand `$(SOURCE)`.
    """
    if depth >= MAX_NESTING:
        return
    source, variables = script.encode(errors="replace"), dict[str, str]()
    try:
        trees: Iterable[Node] = [parse(source)]
    except TooIntricate:
        trees = map(parse, short_pieces(source))
    folder, folder_ends = "", 0
    for node, place in (each for tree in trees for each in _walk(tree, variables)):
        here = folder if node.start_byte < folder_ends else ""
        diverted = place.diverted or bool(_DIVERTED.match(node.source, node.end_byte))
        for command in _commands_of(node, variables, depth):
            yield replace(
                command,
                folder=command.folder or here,
                guards=place.guards + command.guards,
                negated=place.negated != command.negated,
                diverted=diverted or command.diverted,
            )
            if command.program == "cd":
                folder = posixpath.join(here, *command.operands[:1] or ["~"])[:200]
                folder_ends = place.scope_ends


def substituted(word: str) -> list[Command]:
    """Returns the commands of an operand that is `$(SOURCE)`."""
    whole = word.startswith("$(") and word.endswith(")")
    return list(commands(word[2:-1][:_MAX_VALUE], MAX_NESTING - 1)) if whole else []


@dataclass(frozen=True)
class _Place:
    scope_ends: int  # the subshell, and with it any `cd`
    guards: tuple[Guard, ...] = ()
    negated: bool = False
    diverted: bool = False


def _walk(tree: Node, variables: dict[str, str]) -> Iterator[tuple[Node, _Place]]:
    """Visits a `for` loop once for each value, and keeps `variables` up to date."""
    pending: list[tuple[Node, _Place, dict[str, str]]]
    pending, spare = [(tree, _Place(sys.maxsize), {})], _MAX_PASSES
    while pending:
        node, place, bound = pending.pop()
        variables |= bound
        yield node, place
        inner: list[tuple[Node, _Place, dict[str, str]]]
        inner = [(child, where, {}) for child, where in _branches(node, place)]
        if node.type == "variable_assignment" and len(node.children) > 2:
            variables[source_of(node.children[0])] = _word(node.children[2])[:_MAX_VALUE]
        elif node.type == "while_statement" and (feed := _feed(node, variables)):
            read = _words(node.named_children[0])
            variables |= dict.fromkeys(read[-1:] if read[:1] == ["read"] else [], feed)
        elif node.type == "for_statement" and (name := node.child_by_field_name("variable")):
            values = [_expand(_word(v), variables) for v in node.children_by_field_name("value")]
            values = values[: spare + 1 if node.end_byte - node.start_byte < _MAX_LOOP else 1]
            if passes := [{source_of(name): value[:_MAX_VALUE]} for value in values]:
                spare -= len(passes) - 1
                inner[-1:] = [(node.children[-1], place, each) for each in passes]
        pending += reversed(inner)


def _branches(node: Node, place: _Place) -> Iterator[tuple[Node, _Place]]:
    if node.type in ("subshell", "command_substitution"):
        place = replace(place, scope_ends=node.end_byte)
    if node.type == "negated_command":
        place = replace(place, negated=True)
    elif node.type in ("command_substitution", "process_substitution"):
        place = replace(place, diverted=True)
    fork, outer = object(), place.guards
    for child in node.children:
        forks = child.type in ("&&", "||", "then", "elif_clause", "else_clause")
        if forks and len(outer) < MAX_NESTING:
            place = replace(place, guards=(*outer, (fork, child.type in ("&&", "then"))))
        yield child, place


def _commands_of(node: Node, variables: dict[str, str], depth: int) -> Iterator[Command]:
    if node.type == "command":
        words = [_expand(word, variables) for word in _words(node)]
        stages = _upstream(node)
        programs = tuple(posixpath.basename(word) for stage in stages for word in stage[:1])
        wrappers = words[: len(words) - len(_bare(words))]
        feed = _feed(node, variables) if "xargs" in map(posixpath.basename, wrappers) else ""
        given = [_word(each) for each in node.children if each.type == "variable_assignment"]
        own = tuple(_expand(word, variables) for word in (*given, *wrappers) if "=" in word)
        for command in _unwrap(words, programs, depth):
            yield _fed(replace(command, variables=own + command.variables), feed)
            if command.program in SHELLS and command.reads_script:
                for script in _input(node, stages):
                    yield from commands(script, depth + 1)
    elif node.type == "test_command":
        test = unquote(source_of(node)[:_MAX_VALUE].strip("[]"))
        yield Command("test", tuple(_expand(test, variables).split()))
    elif node.type == "file_redirect" and (file := node.child_by_field_name("destination")):
        operator = next(child.type for child in node.children if not child.is_named)
        if operator in (">", ">|", "&>", ">>", "&>>"):
            yield Command(">>" if ">>" in operator else ">", (_expand(_word(file), variables),))


def _feed(node: Node, variables: dict[str, str]) -> str:
    """Returns what a command or a loop reads, as `$(SOURCE)`."""
    for redirect in _redirects(node):
        if given := re.fullmatch(r"<\s*(?:<\((.*)\)|([^<\s]+))", source_of(redirect), re.DOTALL):
            return f"$({(given[1] or f'cat {given[2]}')[:_MAX_VALUE]})"
    stages = ([_expand(word, variables) for word in stage] for stage in _upstream(node)[::-1])
    return f"$({feed})" if (feed := " | ".join(map(shlex.join, stages))[:_MAX_VALUE]) else ""


def _fed(command: Command, feed: str) -> Command:
    kept = (word for word in command.arguments if word != "{}")
    return replace(command, arguments=(*kept, feed)) if feed else command


def _words(command: Node) -> list[str]:
    found = word_nodes(command)
    for redirect in _redirects(command):  # the grammar files words after `>FILE` under it
        found += redirect.children_by_field_name("destination")[1:]
    return [_word(word) for word in found]


def _word(node: Node) -> str:
    source = source_of(node)
    if node.type == "command_substitution":  # it keeps its quotes, to be parsed again
        return f"$({source[1:-1].removeprefix('(')})"
    if node.type == "ansi_c_string":
        return unquote(source.removeprefix("$"))
    return unquote(source)


def _expand(word: str, variables: dict[str, str]) -> str:
    return _VARIABLE.sub(lambda m: variables.get(m[1] or m[2], f"${m[1] or m[2]}"), word)


def _redirects(command: Node) -> list[Node]:
    outer = command.parent
    wrapped = outer.children if outer and outer.type == "redirected_statement" else []
    return [node for node in (*command.children, *wrapped) if node.type.endswith("_redirect")]


def _upstream(command: Node) -> list[list[str]]:
    """Returns the words of the commands that feed this one by a pipe, the nearest first."""
    stages: list[list[str]] = []
    pipe = command.prev_sibling
    while pipe and pipe.type in ("|", "|&") and len(stages) < _MAX_PIPE:
        stage = pipe.prev_named_sibling
        while stage and stage.type in ("redirected_statement", "pipeline", "list", "subshell"):
            stage = stage.child_by_field_name("body") or stage.named_children[-1]
        if stage is None:
            break
        stages.append(_stage_words(stage))
        pipe = stage.prev_sibling
    return stages


@lru_cache(maxsize=2 * _MAX_PIPE)  # each later stage asks again
def _stage_words(stage: Node) -> list[str]:
    return _bare(_words(stage))


def _input(command: Node, stages: list[list[str]]) -> Iterator[str]:
    """Yields its standard input, where the script spells that out."""
    if stages and stages[0][:1] in (["echo"], ["printf"]):
        yield " ".join(past_options(stages[0][1:], set()))
    for redirect in _redirects(command):
        if redirect.type == "herestring_redirect":
            yield unquote(source_of(redirect.children[-1]))
        yield from (source_of(node) for node in redirect.children if node.type == "heredoc_body")


def _bare(words: list[str]) -> list[str]:
    """Returns the command without the wrappers before it."""
    at = 0
    while at < len(words) and (valued := _WRAPPERS.get(posixpath.basename(words[at]))) is not None:
        if words[at : at + 2] in (["command", "-v"], ["command", "-V"]):  # only looks a program up
            break
        at += 1
        while at < len(words) and _WRAPPERS_OWN.match(words[at]):
            at += 2 if words[at] in valued else 1
    return words[at:]


def _unwrap(words: list[str], piped_from: tuple[str, ...], depth: int) -> Iterator[Command]:
    if not (words := _bare(words)):
        return
    program = posixpath.basename(words[0])
    yield Command(program, tuple(words[1:]), piped_from)
    if position := script_position(words):
        yield from commands(words[position], depth + 1)
    elif program == "eval":
        yield from commands(" ".join(words[1:]), depth + 1)
    elif program == "ssh":
        yield from commands(" ".join(past_options(words[1:], _SSH_VALUED)[1:]), depth + 1)
    elif program in ("docker", "podman", "kubectl") and "exec" in words[1:4]:
        inner = past_options(words[words.index("exec") + 1 :], _EXEC_VALUED)[1:]
        if depth < MAX_NESTING:
            yield from _unwrap(past_options(inner, _EXEC_VALUED), piped_from, depth + 1)
    elif program == "find" and depth < MAX_NESTING:
        yield from _run_by_find(words, depth)


def _run_by_find(words: list[str], depth: int) -> Iterator[Command]:
    feed, rest = "", iter(enumerate(words))
    for position, word in rest:
        if word in ("-exec", "-execdir", "-ok"):
            feed = feed or f"$({shlex.join(words[:position])[:_MAX_VALUE]})"
            inner = list(takewhile(lambda each: each not in (";", "+"), (w for _, w in rest)))
            yield from (_fed(each, feed) for each in _unwrap(inner, (), depth + 1))
