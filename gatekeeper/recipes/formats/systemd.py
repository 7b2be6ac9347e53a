"""Reads a systemd unit as the command that it runs, by systemd's rules and not a shell's."""

import re
from collections.abc import Collection
from pathlib import Path

from gatekeeper.recipes.formats.pasted_shell import Line, Shell
from gates.common.errors import InputError
from gates.common.files import read_text
from gates.common.shell import split

_UNIT = re.compile(r"^\s*(?:\[Service\]|ExecStart\s*=)", re.MULTILINE)
_LANES_OWN = ("User", "WorkingDirectory", "Restart", "ExecStartPre", "ExecStartPost")
_ESCAPES = {"\\\\": "\\", '\\"': '"', "\\'": "'", "\\s": " ", "\\n": "\n", "\\t": "\t"}


def is_unit(text: str) -> bool:
    return bool(_UNIT.search(text))


def read_unit(text: str, shell: Shell, read_files: bool) -> Line:
    commands = section(text, "Service", shell, {"ExecStart"}).get("ExecStart", [])
    if len(commands) != 1:
        fix = "Give the engine's command by itself."
        raise InputError(
            f"The unit has {len(commands)} ExecStart lines, where one is needed. {fix}"
        )
    return as_service(words_of(commands[0].lstrip("-+!")), text, shell, read_files)


def as_service(command: list[str], text: str, shell: Shell, read_files: bool) -> Line:
    """Returns a command with the variables and the folder that the unit's [Service] gives it."""
    service = section(
        text, "Service", shell, {"Environment", "EnvironmentFile", "WorkingDirectory"}
    )
    if user := service.get("User"):
        try:
            shell.variables["HOME"] = str(Path(f"~{user[-1]}").expanduser())
        except RuntimeError:  # a user of another machine
            shell.variables["HOME"] = shell.unset("HOME")
    env = _pairs([word for each in service.get("Environment", []) for word in words_of(each)])
    for name in service.get("EnvironmentFile", []):
        env |= _environment_file(name, read_files)
    for name in " ".join(service.get("UnsetEnvironment", [])).split():
        env.pop(name, None)
    words = [each for word in command for each in _expand(word, env, shell)]
    if folder := service.get("WorkingDirectory"):
        shell.folder = Path(folder[-1].removeprefix("-"))
        words = [str(shell.folder / w) if w.startswith(("./", "../")) else w for w in words]
    return Line(words, env, left_out=[key for key in _LANES_OWN if service.get(key)])


def section(text: str, name: str, shell: Shell, used: Collection[str]) -> dict[str, list[str]]:
    """Returns the values of each key in a section. An empty one clears those before it.

    Specifiers such as %h are replaced in the `used` keys.
    """
    lines = [line.strip() for line in text.replace("\xa0", " ").splitlines()]
    joined = "\n".join(line for line in lines if not line.startswith(("#", ";", "```")))
    home, current, values = shell.variables["HOME"], "Service", dict[str, list[str]]()
    for line in filter(None, joined.replace("\\\n", " ").splitlines()):
        key, equals, value = (part.strip() for part in line.partition("="))
        if re.fullmatch(r"\[.*\]", line):
            current = line[1:-1]
        elif current == name and not (equals and re.fullmatch(r"\w[\w-]*", key)):
            fix = "Is a backslash missing at the end of the line before it?"
            raise InputError(f"The unit's line {line.split()[0]!r} sets nothing. {fix}")
        elif current == name:
            if key in used:
                value = re.sub("%(.)", lambda match: _specifier(match[1], home), value)
            values[key] = [*values.get(key, []), value] if value else []
    return values


def _specifier(letter: str, home: str) -> str:
    if letter.isalpha() and letter != "h":
        raise InputError(f"The unit uses %{letter}, which only systemd knows. Write its value.")
    return {"%": "%", "h": home}.get(letter, f"%{letter}")


def words_of(value: str) -> list[str]:
    """Splits a line as systemd does, which reads escapes inside either kind of quote too."""
    words, quote = [list[str]()], ""
    for piece in re.findall(r"""\\.|[^\s"'\\]+|.""", value, re.DOTALL):
        if piece == quote or (piece in ("'", '"') and not quote):
            quote = "" if quote else piece
            words[-1].append("")
        elif piece.isspace() and not quote:
            words.append([])
        else:
            words[-1].append(_ESCAPES.get(piece, piece))
    if quote:
        raise InputError("The unit has a line with an open quote. Check its quotes.")
    return ["".join(pieces) for pieces in words if pieces]


def _pairs(words: list[str]) -> dict[str, str]:
    if any("=" not in word for word in words):
        raise InputError('The unit has an Environment with a blank in it. Write it as "A=b c".')
    return dict(word.split("=", 1) for word in words)


def _environment_file(name: str, read_files: bool) -> dict[str, str]:
    path = Path(name.removeprefix("-"))
    if not read_files:
        raise InputError("The unit's EnvironmentFile cannot be read here. Use the CLI.")
    if name.startswith("-") and not path.exists():
        return {}
    lines = [line.strip() for line in read_text(path).replace("\\\n", "").splitlines()]
    pairs = [line.split("=", 1) for line in lines if "=" in line and line[0] not in "#;"]
    return {
        key.strip(): _unquoted(value) if value.lstrip()[:1] in "'\"" else value.strip()
        for key, value in pairs
    }


def _unquoted(value: str) -> str:
    """Reads a quoted value of an environment file, which follows a shell's rules."""
    try:
        return " ".join(split(value))
    except ValueError:
        raise InputError("The unit's EnvironmentFile has an open quote. Close it.") from None


def _expand(word: str, env: dict[str, str], shell: Shell) -> list[str]:
    """Replaces `${NAME}` anywhere, and splits a `$NAME` that stands alone into words."""

    def value(name: str) -> str:
        if name == "HOME":
            return env.get(name, shell.variables[name])
        return env[name] if name in env else shell.unset(name)

    if alone := re.fullmatch(r"\$(\w+)", word):
        return words_of(value(alone[1]))
    return [re.sub(r"\$\$|\$\{(\w+)\}", lambda found: value(found[1]) if found[1] else "$", word)]
