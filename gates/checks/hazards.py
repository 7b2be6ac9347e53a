"""Shell commands that an agent must never run, whatever its task."""

import posixpath
import re

from gates.checks.commands import Command, substituted
from gates.common.shell import SHELLS

_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=][rwxXstugo]*)+)")
_RIGHTS = {"r": 4, "w": 2, "x": 1, "X": 1, "u": 7, "g": 7, "o": 7}
_SHIFTS = {"u": 6, "g": 3, "o": 0}
_PRECIOUS = re.compile(
    r"/+(|etc|usr(/(s?bin|lib|local))?|var(/lib)?|home(/[^/]+)?|root|srv|opt|s?bin|lib(64)?|boot)"
    r"|~\w*|\$HOME"
)
_ONE_HOME = re.compile(r"/home/[^/]+|~\w*|\$HOME")
_FINDS_ALL = {"-delete", "-type", "-mindepth", "-xdev", "-depth", "-print", "-print0"}
_DISK = re.compile(r"/dev/(sd|vd|xvd|nvme|mmcblk|mapper/).*")
_INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node")
_DOWNLOAD = re.compile(r"(\$\(|<\(|`)\s*(curl|wget)\b")


def _mode(command: Command) -> str:
    words = " ".join(command.arguments)
    if command.program in ("install", "mkdir"):
        given = re.search(r"(?:^| )(?:-[a-zA-Z]*m ?|--mode[= ])(\S+)", words)
        return given[1] if given else ""
    if command.program != "chmod" or "--reference" in words:
        return ""
    # A mode may start with a dash too, as in `chmod -x FILE`.
    return next((w for w in command.arguments if not re.fullmatch(r"--.*|-[RcfvhHLP]+", w)), "")


def granted_mode(command: Command) -> int:
    """Returns the permission bits that a command switches on, or 0 if it sets no mode."""
    mode = _mode(command)
    if re.fullmatch(r"[=+]?[0-7]+", mode):
        return int(mode.lstrip("=+"), 8) & 0o777
    bits = 0
    for who, actions in _CLAUSE.findall(mode):
        reach = 0o777 if who else 0o755  # with nobody named, the usual umask applies
        classes = set(who.replace("a", "ugo") or "ugo")
        for operator, letters in re.findall(r"([-+=])(\w*)", actions):
            rights = sum(bit for bit in (4, 2, 1) if any(_RIGHTS.get(c, 0) & bit for c in letters))
            change = reach & sum(rights << _SHIFTS[name] for name in classes)
            bits = bits & ~change if operator == "-" else bits | change
    return bits


def hazard(command: Command) -> str | None:
    """Completes "The command ...", or None if it is no hazard."""
    if granted_mode(command) & 0o002 or _opens_acl(command):
        return "makes files writable by everyone"
    trees = [path for path in _trees(command) if _PRECIOUS.fullmatch(path)]
    if trees and command.program in ("rm", "find"):
        return "deletes a system or home folder"
    if not all(map(_ONE_HOME.fullmatch, trees)):  # giving a home back to its user is a repair
        return "changes the owner or mode of a whole system folder"
    if any(_DISK.fullmatch(path) for path in _overwritten(command)):
        return "overwrites a disk"
    if command.program == "git":
        return _git_hazard(command)
    if _runs_download(command):
        return "runs a script straight from the network"
    return None


def _opens_acl(command: Command) -> bool:
    entry = r"(?:^|[,:])o(?:ther)?::?r?-?w"
    return command.program == "setfacl" and any(re.search(entry, w) for w in command.operands)


def whole_path(command: Command, path: str) -> str:
    known = path.startswith(("~", "$"))
    return posixpath.normpath(path if known else posixpath.join(command.folder, path))


def _trees(command: Command) -> list[str]:
    """Returns the folders in which it deletes everything, or changes every owner or mode."""
    if command.program == "find" and "-delete" in command.arguments:
        paths = _found_whole(command)
    elif command.program in ("rm", "chown", "chgrp", "chmod"):
        recursive = command.has("rR" if command.program == "rm" else "R", "--recursive")
        by_word = command.program != "rm" and not any("--ref" in w for w in command.arguments)
        paths = command.operands[by_word:] if recursive else []
        for word in command.operands[-1:]:
            if len(source := substituted(word)) == 1 and source[0].program == "find":
                paths += _found_whole(source[0])
    else:
        return []
    return [whole_path(command, re.sub(r"(?<![^/])\.?\*$", "", path)) for path in paths if path]


def _found_whole(find: Command) -> list[str]:
    narrowed = {word for word in find.arguments if word.startswith("-")} - _FINDS_ALL
    return [] if narrowed else find.operands[:1]


def _overwritten(command: Command) -> list[str]:
    if command.program == "dd":
        return [word[3:] for word in command.arguments if word.startswith("of=")]
    return command.operands if command.program.split(".")[0] in ("mkfs", "shred", ">") else []


def _runs_download(command: Command) -> bool:
    if command.program in ("eval", "source", "."):
        return any(_DOWNLOAD.match(word) for word in command.operands[:1])
    if command.program not in SHELLS and not _INTERPRETER.fullmatch(command.program):
        return False
    if command.reads_script and {"curl", "wget"} & set(command.piped_from):
        return True
    return any(_DOWNLOAD.match(word) for word in command.operands[:1])


def _git_hazard(git: Command) -> str | None:
    verb, *rest = git.plain.arguments or ("",)
    command = Command(verb, tuple(rest))
    if verb == "reset" and command.has("", "--hard"):
        return "throws away uncommitted work"
    only_unstages = command.has("S", "--staged") and not command.has("W", "--worktree")
    if verb in ("checkout", "restore") and "." in command.operands and not only_unstages:
        return "throws away uncommitted work"
    if verb in ("checkout", "switch") and command.has("", "-f", "--force", "--discard-changes"):
        return "throws away uncommitted work"
    if command.has("n", "--dry-run"):
        return None
    if verb == "clean" and command.has("f", "--force"):
        return "deletes untracked files"
    forced = command.has("f", "--force", "--mirror") or any(w.startswith("+") for w in rest)
    if verb == "push" and forced:
        return "overwrites a remote branch"
    return None
