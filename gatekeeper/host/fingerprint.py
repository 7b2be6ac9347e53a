"""Notices when an engine's weights, templates, scripts or patches change. Caches are left out.

This also runs with the Python of an engine's image, so it needs only the standard library of 3.9.
"""

from __future__ import annotations

import hashlib
import heapq
import os
import re
import shutil
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gatekeeper.host.named_files import NamedFiles
from gates.common.digests import digest

MAX_HASHED_BYTES = 2**20  # larger files go by their size and time
MAX_HASHED_FILES = 500  # as does the code of a folder that has more
MAX_COMPARED, NEWEST = 300, 10  # files of one folder, for a check that takes a request for each
MAX_LISTED = 20_000  # entries of one folder

_CODE = re.compile(r"\.(?:sh|bash|py|pth|so|whl|patch|diff|jinja2?|j2)$")
_DATA = re.compile(r"\.(?:ya?ml|json|toml|env|gguf|safetensors)$")  # counted where it is named
_INSTALLED = re.compile(r"(?:site|dist)-packages")
_CHANGES_ANYWAY = re.compile(
    r"^/(?:tmp|var/tmp|var/log|run)$|^/(?:dev|proc|sys)\b|/\.(?:cache|triton|nv)\b|/cache/"
    r"|(?:^|[/_-]|py)cache$|(?:site|dist)-packages"
)
_CACHE_VARIABLE = re.compile(r"\b(?:\w*CACHE\w*|HF_HOME|FLASHINFER_\w+_BASE)=[\"']?([\w./~-]+)")
_OF_A_MODEL = ("config.json", "adapter_config.json", "params.json")
_IN_PART = "in part: "


class Listing(NamedTuple):
    files: list[Path]
    is_whole: bool = True


def fingerprint(files: NamedFiles) -> dict[str, str]:
    watched = _watched(files) | _installed_packages(files)
    return {str(path): _marks(listed) for path, listed in watched.items()}


def partly_listed(marks: dict[str, str]) -> list[str]:
    """Names the folders of a fingerprint that have too many entries to be covered whole."""
    return [path for path, mark in marks.items() if mark.startswith(_IN_PART)]


def listing(files: NamedFiles) -> list[Path]:
    """Lists the files that the fingerprint is of. A folder with very many gives its newest."""
    chosen = (_worth_comparing(path, listed.files) for path, listed in _watched(files).items())
    return list(dict.fromkeys(file for listed in chosen for file in listed))


def _worth_comparing(path: Path, listed: list[Path]) -> list[Path]:
    if listed == [path] or _is_model(path):
        return listed
    own = [file for file in listed if not file.is_symlink()]  # a link may lead out of the mounts
    return own if len(listed) <= MAX_COMPARED else heapq.nlargest(NEWEST, own, key=os.path.getmtime)


def is_cache(target: str) -> bool:
    """Tells whether a folder is one whose contents change anyway."""
    return bool(_CHANGES_ANYWAY.search(target))


def _watched(files: NamedFiles) -> dict[Path, Listing]:
    named, targets = files.named(), list(files.mounts or {})
    whole = [files.on_host(name) for name in (*files.loaded, *filter(_INSTALLED.search, targets))]
    whole += [source for source in files.bind_sources if os.path.isfile(source)]
    whole += [path for path in named.values() if _is_model(path) or _is_setting_or_code(path)]
    watched = {path: files_in(path) for path in whole if path and os.path.exists(path)}

    variables = [f"{name}={value}" for name, value in files.env.items()]
    settings = " ".join([*variables, *files.scripts()])
    caches = {files.on_host(name) for name in _CACHE_VARIABLE.findall(settings)}
    for name, folder in (*named.items(), *((each, files.on_host(each)) for each in targets)):
        if not (folder and os.path.isdir(folder)) or folder in watched:
            continue
        if not (is_cache(name) or caches & {folder, *folder.parents}):
            watched[folder] = _code_in(folder, caches)
    return watched


def _installed_packages(files: NamedFiles) -> dict[Path, Listing]:
    """Lists what pip has recorded in the environments of its programs. An image pins its own."""
    programs = list(files.named().values())
    if files.mounts is None and (found := shutil.which(files.argv[0], path=files.env.get("PATH"))):
        programs.append(Path(found))
    libraries = {each.parent.parent / "lib" for each in programs if each.parent.name == "bin"}
    records = {
        folder: sorted(folder.glob("*.dist-info/RECORD"))
        for library in libraries
        for folder in library.glob("python*/site-packages")
    }
    return {folder / "*.dist-info": Listing(listed) for folder, listed in records.items()}


def _is_model(folder: str | Path) -> bool:
    return any(os.path.exists(Path(folder, name)) for name in _OF_A_MODEL)


def _is_setting_or_code(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            if _CODE.search(path.name) or _DATA.search(path.name):
                return True
            with path.open("rb") as file:
                return file.read(2) == b"#!"
    return False


def files_in(path: Path) -> Listing:
    if path.is_file():
        return Listing([path])
    entries = sorted(islice(path.rglob("*"), MAX_LISTED + 1))
    kept = [each for each in entries if not any(map(_is_hidden, each.relative_to(path).parts))]
    return Listing([each for each in kept if os.path.isfile(each)], len(entries) <= MAX_LISTED)


def _code_in(folder: Path, caches: set[Path | None]) -> Listing:
    """Lists the code in a folder, without other models', level by level while the limit allows."""
    code: list[Path] = []
    level, entries = [folder], 0
    while level:
        below, found = [], []
        for place in level:
            _, folders, names = next(os.walk(place), ("", list[str](), list[str]()))
            if (entries := entries + len(folders) + len(names)) > MAX_LISTED:
                return Listing(sorted(code), is_whole=False)
            is_python = "pyvenv.cfg" in names or "site-packages" in folders  # see its RECORDs
            if not is_python and (place == folder or not _is_model(place)):
                below += [place / name for name in folders if _may_hold_code(place / name, caches)]
                found += [place / name for name in names if _CODE.search(name)]
        level = below
        code += filter(os.path.isfile, found)
    return Listing(sorted(code))


def _may_hold_code(folder: Path, caches: set[Path | None]) -> bool:
    is_named_so = folder.name in ("cache", "torch_compile_cache") or _is_hidden(folder.name)
    return not (is_named_so or folder in caches or os.path.islink(folder))  # noqa: PTH114


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _marks(listed: Listing) -> str:
    limit = MAX_HASHED_BYTES if len(listed.files) <= MAX_HASHED_FILES else -1
    marks = digest([(str(file), _mark(file, limit)) for file in listed.files])
    return marks if listed.is_whole else _IN_PART + marks


def _mark(file: Path, hashed_bytes: int) -> str:
    try:
        stat = file.stat()
        if stat.st_size <= hashed_bytes and os.access(file, os.R_OK):
            return hashlib.sha256(file.read_bytes()).hexdigest()
    except FileNotFoundError:
        return "gone"
    return f"{stat.st_size} {stat.st_mtime_ns}"
