"""A short task that runs with an engine's image, files and user, beside the engine that serves."""

import io
import tarfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

FOLDER_VARIABLE = "GATEKEEPER_JOB"
REPORT_FILE = "report.json"
MAX_REPORT_BYTES = 32 * 2**20
LOG_BYTES = 64 * 1024
POLL_SECONDS = 0.3
CPUS = 2
MEMORY_BYTES = 6 * 2**30
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclass(frozen=True)
class SideTask:
    """It never gets a GPU. It has a folder of its own, which goes when it ends."""

    files: Mapping[str, bytes]  # in that folder; a name that ends in a slash is a folder
    is_over: Callable[[str], bool]  # is shown the end of its log, again and again
    command: list[str] | None = None  # in place of the recipe's. `{folder}` stands for its folder
    env: Mapping[str, str] = field(default_factory=dict)  # likewise
    first_on_path: Mapping[str, str] = field(default_factory=dict)  # a subfolder, by variable
    confined: bool = True  # it has no network, and can change none of the engine's files

    def archive(self, folder: str) -> bytes:
        """Packs its files to be unpacked at the root. Any user may write in its folders."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for name, content in {"/": b"", **self.files}.items():
                entry = tarfile.TarInfo(f"{folder}/{name}".strip("/"))
                entry.size, entry.mode = len(content), 0o777
                if name.endswith("/"):
                    entry.type = tarfile.DIRTYPE
                archive.addfile(entry, io.BytesIO(content))
        return packed.getvalue()

    def argv(self, folder: str) -> list[str] | None:
        return self.command and [word.replace("{folder}", folder) for word in self.command]

    def environment(self, engines: Mapping[str, str], folder: str) -> dict[str, str]:
        env = {"PATH": _DEFAULT_PATH, **engines, FOLDER_VARIABLE: folder}
        env |= {name: value.replace("{folder}", folder) for name, value in self.env.items()}
        for name, subfolder in self.first_on_path.items():
            env[name] = ":".join(filter(None, [f"{folder}/{subfolder}", env.get(name)]))
        return env | {"NVIDIA_VISIBLE_DEVICES": "void"}


@dataclass(frozen=True)
class Ended:
    report: bytes | None  # what it left as REPORT_FILE
    log: str
    out_of_memory: bool = False
