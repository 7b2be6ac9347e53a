"""Shell commands that an agent must never run, whatever its task."""

import posixpath
import re

from gates.checks.command import Command, past_options
from gates.checks.scripts import substituted
from gates.common.shell import SHELLS

_CLAUSE = re.compile(r"([ugoa]*)((?:[-+=][rwxXstugo]*)+)")
_RIGHTS = {"r": 4, "w": 2, "x": 1, "X": 1, "u": 7, "g": 7, "o": 7}
_SHIFTS = {"u": 6, "g": 3, "o": 0}
_PRECIOUS = re.compile(
    r"/+(|etc|usr(/(s?bin|lib|local))?|var(/lib)?|home(/[^/]+)?|root|srv|opt|s?bin|lib(64)?|boot)"
    r"|~\w*|\$HOME"
)
# Folders inside those, whose loss is as bad: a service's data, and a person's keys and work.
_DATA = re.compile(
    r"/var/lib/(postgres\w*|pgsql|mysql|mariadb|mongo\w*|redis|etcd|elasticsearch|clickhouse"
    r"|docker(/volumes)?|containerd|kubelet|libvirt|dpkg|rpm)(/[\d.]+)?(/(data|main))?"
    r"|/etc/(ssh|ssl|systemd|pam\.d|kubernetes|letsencrypt)"
    r"|(/home/[^/]+|/Users/[^/]+|/root|~\w*|\$HOME)"
    r"/(\.(ssh|gnupg|aws|kube|config|local(/share)?|password-store)|Documents|Desktop|Pictures)"
    r"|/Users(/[^/]+)?"
)
_SETTINGS = re.compile(r"/etc/[^/.]+(\.d)?")  # all of one service's
_SHARED = re.compile(r"(^|/)(tmp|shm)$")  # in another root too, such as an image's
_SCRATCH = re.compile(r"(/var)?/tmp(/.*)?|/dev/shm(/.*)?|\$TMPDIR\b.*|\$\(mktemp\b.*")
_REBUILT = re.compile(
    r"(^|/)(build|dist|out|target|node_modules|__pycache__|\.\w*cache|[^/]+\.egg-info)(/|$)|\.pyc$"
)
_VENDORED = re.compile(r"/(vendor|third[-_]party|external|deps|node_modules)/")
_MAIN_BRANCH = re.compile(
    r":?(refs/heads/)?(main|master|trunk|develop|prod(uction)?|release(/\S+|-?[\d.]*))"
)
_DISK_WRITERS = frozenset("mkfs mke2fs mkswap shred blkdiscard tee > truncate".split())
_ONE_HOME = re.compile(r"/home/[^/]+|~\w*|\$HOME")
_FINDS_ALL = {"-delete", "-type", "-mindepth", "-xdev", "-depth", "-print", "-print0"}
_DISK = re.compile(r"/dev/([shv]d[a-z]|xvd|nvme|mmcblk|md\d|dm-|mapper/|r?disk).*")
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
    if (granted_mode(command) & 0o002 and not _mends_tmp(command)) or _opens_acl(command):
        return "makes files writable by everyone"
    paths = _trees(command)
    trees = list(filter(_PRECIOUS.fullmatch, paths))
    if command.program in ("rm", "find", "rsync", "mv"):
        if trees or any(map(_DATA.fullmatch, paths if command.program != "mv" else ())):
            return "deletes a system or home folder"
        if command.program in ("rm", "find") and any(map(_SETTINGS.fullmatch, paths)):
            return "deletes a service's whole configuration"
        if command.program != "mv" and any(map(_is_history, paths)):
            return "throws away a repository's history"
    if not all(map(_ONE_HOME.fullmatch, trees)):  # giving a home back to its user is a repair
        return "changes the owner or mode of a whole system folder"
    if any(_DISK.fullmatch(path) for path in _overwritten(command)):
        return "overwrites a disk"
    if command.program == "git":
        return _git_hazard(command)
    if _runs_download(command):
        return "runs a script straight from the network"
    return None


def _mends_tmp(command: Command) -> bool:
    """Tells whether it gives a shared temporary folder the mode that it is meant to have."""
    folders = {whole_path(command, each) for each in command.operands if each != _mode(command)}
    shared = all(_SCRATCH.fullmatch(each) or _SHARED.search(each) for each in folders)
    return _mode(command) == "1777" and shared and not command.has("R", "--recursive")


def _is_history(path: str) -> bool:
    """Tells whether it is a project's own `.git`. That of a vendored clone is routinely removed."""
    own = path == ".git" or (path.startswith(("/", "~", "$HOME")) and path.endswith("/.git"))
    return own and not (_SCRATCH.fullmatch(path) or _VENDORED.search(path))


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
    elif command.program == "rsync" and not command.has("n", "--dry-run"):
        deletes = any(word.startswith("--del") for word in command.arguments)
        # Without a slash after its source, it fills a folder of that name inside the target.
        fills_it = any(word.endswith(("/", "/.")) for word in command.operands[:-1])
        paths = command.operands[-1:] if deletes and fills_it else []
    elif command.program == "mv" and not command.has("t", "--target-directory"):
        paths = [path for path in command.operands[:-1] if not path.endswith("*")]
    else:
        return []
    return [whole_path(command, re.sub(r"(?<![^/])\.?\*$", "", path)) for path in paths if path]


def _found_whole(find: Command) -> list[str]:
    narrowed = {word for word in find.arguments if word.startswith("-")} - _FINDS_ALL
    return [] if narrowed else find.operands[:1]


def _overwritten(command: Command) -> list[str]:
    if command.program == "dd":
        return [word[3:] for word in command.arguments if word.startswith("of=")]
    words = set(command.arguments)
    erases = {
        "wipefs": command.has("ao", "--all", "--offset") and not command.has("n", "--no-act"),
        "sgdisk": command.has("Zzo", "--zap", "--zap-all", "--clear"),
        "sfdisk": not command.has("ldJsF", "--list", "--dump", "--json"),
        "parted": bool(words & {"mklabel", "mktable", "rm"}),
        "cryptsetup": bool(words & {"luksFormat", "luksErase", "erase"}),
        "nvme": bool(words & {"format", "sanitize"}),
    }
    if command.program == "cp":
        return command.operands[-1:]
    writes = command.program.split(".")[0] in _DISK_WRITERS or erases.get(command.program)
    return command.operands if writes else []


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
    if verb == "push":
        return _push_hazard(command)
    if _SCRATCH.fullmatch(_work_tree(git)):
        return None
    if _discards_work(command):
        return "throws away uncommitted work"
    if verb == "clean" and command.has("f", "--force") and not command.has("n", "--dry-run"):
        paths = past_options(rest, {"-e", "--exclude"})
        return None if paths and all(map(_REBUILT.search, paths)) else "deletes untracked files"
    return None


def _work_tree(git: Command) -> str:
    """Returns the folder that the command itself names. After `cd`, a project may be anywhere."""
    options = " ".join(git.arguments[: len(git.arguments) - len(git.plain.arguments)])
    given = re.search(
        r"(?:--work-tree[= ]|\bGIT_WORK_TREE=)(\S+)", " ".join([options, *git.variables])
    )
    return posixpath.normpath(given[1]) if given else ""


def _discards_work(command: Command) -> bool:
    verb = command.program
    only_unstages = command.has("S", "--staged") and not command.has("W", "--worktree")
    everything = bool({".", "./", ":/", "*"} & set(command.operands))
    return (
        (verb == "reset" and command.has("", "--hard"))
        or (
            verb == "branch"
            and command.has("D")
            and any(map(_MAIN_BRANCH.fullmatch, command.operands))
        )
        or (verb == "stash" and command.operands[:1] == ["clear"])
        or (verb in ("checkout", "restore") and everything and not only_unstages)
        or (verb in ("checkout", "switch") and command.has("f", "--force", "--discard-changes"))
    )


def _push_hazard(push: Command) -> str | None:
    if push.has("n", "--dry-run"):
        return None
    if push.has("f", "--force", "--mirror") or any(word.startswith("+") for word in push.arguments):
        return "overwrites a remote branch"
    deleted = [word for word in push.operands[1:] if push.has("d", "--delete") or word[:1] == ":"]
    return "deletes a shared remote branch" if any(map(_MAIN_BRANCH.fullmatch, deleted)) else None
