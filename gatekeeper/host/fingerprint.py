"""Notices when an engine's weights, templates, scripts or patches change. Caches are left out."""

import hashlib
import os
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path

from gatekeeper.host.files import EngineFiles
from gates.common.digests import digest

MAX_HASHED_BYTES = 2**20  # larger files go by their size and time
MAX_LISTED = 20_000  # entries of a folder that the engine names
MAX_MOUNTED = 500  # of one that is only mounted; a larger one is no folder of patches

_CODE = re.compile(r"\.(?:sh|bash|py|pth|so|whl|patch|diff|jinja2?|j2)$")
_DATA = re.compile(r"\.(?:ya?ml|json|toml|env|gguf|safetensors)$")  # counted where it is named
_INSTALLED = re.compile(r"(?:site|dist)-packages")
_CHANGES_ANYWAY = re.compile(
    r"^/(?:tmp|var/tmp|var/log|run)$|^/(?:dev|proc|sys)\b|/\.(?:cache|triton|nv)\b|/cache/"
    r"|(?:^|[/_-])cache$|(?:site|dist)-packages"
)
_CACHE_VARIABLE = re.compile(r"\b(?:\w*CACHE\w*|HF_HOME|FLASHINFER_\w+_BASE)=[\"']?([\w./~-]+)")
_OF_A_MODEL = ("config.json", "adapter_config.json", "params.json")


def fingerprint(files: EngineFiles) -> dict[str, str]:
    return {
        str(path): digest([(str(file), _mark(file)) for file in listed])
        for path, listed in _watched(files).items()
    }


def listing(files: EngineFiles) -> list[Path]:
    """Lists the files that the fingerprint is of."""
    return list(dict.fromkeys(file for listed in _watched(files).values() for file in listed))


def _watched(files: EngineFiles) -> dict[Path, list[Path]]:
    args, named = files.recipe.args, files.named()
    given = [args.model, *(args.get("--tokenizer") or []), *(args.get("--chat-template") or [])]
    given += [str(target) for target in files.mounts if _INSTALLED.search(str(target))]
    given += [files.recipe.env.get("VLLM_TUNED_CONFIG_FOLDER")]
    whole = [files.on_host(name) for name in given if name and len(name) < 250]
    whole += [source for source in files.bind_sources if os.path.isfile(source)]
    whole += [path for path in named.values() if _is_model(path) or _is_setting_or_code(path)]
    watched = {path: _all_in(path) for path in whole if path and os.path.exists(path)}

    folders: list[tuple[str, Path | None, int]] = [
        (name, path, MAX_LISTED) for name, path in named.items()
    ]
    folders += [(str(each), files.on_host(str(each)), MAX_MOUNTED) for each in files.mounts]
    variables = [f"{name}={value}" for name, value in files.recipe.env.items()]
    settings = " ".join([*variables, *files.scripts()])
    caches = {files.on_host(name) for name in _CACHE_VARIABLE.findall(settings)}
    for name, folder, limit in folders:
        if not (folder and os.path.isdir(folder)) or folder in watched:
            continue
        if not (_CHANGES_ANYWAY.search(name) or caches & {folder, *folder.parents}):
            watched |= _code_in(folder, limit, caches)
    return watched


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


def _all_in(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    files = sorted(islice(path.rglob("*"), MAX_LISTED))
    kept = [f for f in files if not any(map(_is_hidden, f.relative_to(path).parts))]
    return [file for file in kept if os.path.isfile(file)]


def _code_in(folder: Path, limit: int, caches: set[Path | None]) -> dict[Path, list[Path]]:
    """Lists the code in a folder, without other models'. One beyond the limit is not watched."""
    code, entries = [], 0
    for place, folders, names in os.walk(folder):
        if (entries := entries + len(folders) + len(names)) > limit:
            return {}
        if "pyvenv.cfg" in names or (place != str(folder) and _is_model(place)):
            folders.clear()
            continue
        others = [e for e in folders if not _is_hidden(e) and Path(place, e) not in caches]
        folders[:] = [name for name in others if name not in ("cache", "torch_compile_cache")]
        code += [Path(place, name) for name in names if _CODE.search(name)]
    return {folder: sorted(filter(os.path.isfile, code))}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def _mark(file: Path) -> str:
    stat = file.stat()
    if stat.st_size <= MAX_HASHED_BYTES and os.access(file, os.R_OK):
        return hashlib.sha256(file.read_bytes()).hexdigest()
    return f"{stat.st_size} {stat.st_mtime_ns}"
