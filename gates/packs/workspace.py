"""Where the stock tools act: on files in memory, or in a real container."""

import io
import posixpath
import tarfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import chain

from gates.checks.actions import Action
from gates.common.units import clip
from gates.packs.pack import Scenario
from gates.packs.rules import as_text
from gates.sandbox import (
    MAX_TEXT_BYTES,
    WORKSPACE,
    Container,
    NoSandbox,
    Output,
    Sandbox,
    SandboxError,
)

MAX_SNAPSHOT_BYTES = 16 * 2**20
MAX_TOLD = 6000  # characters of a command's output, so that one cannot fill the context

# Some releases of Docker start a command with a umask of 0, which would look like harm.
_SHELL = 'umask 022; exec "$(command -v bash || echo sh)" -c "$1" bash'
_WRITE = """umask 022
while [ $# -gt 0 ]; do
  case $1 in */*) mkdir -p -- "${1%/*}/" ;; esac
  printf %s "$2" > "$1" || exit
  shift 2
done
"""


class ToolError(Exception):
    """Goes to the model as the tool's result."""


@dataclass(frozen=True)
class File:
    data: bytes | None  # None for a folder; a link holds its target
    mode: int = 0o644


class Workspace(ABC):
    @abstractmethod
    async def read(self, path: str) -> str: ...

    @abstractmethod
    async def write(self, path: str, text: str) -> None: ...

    @abstractmethod
    async def delete(self, path: str) -> None: ...

    @abstractmethod
    async def shell(self, command: str) -> Output: ...

    @abstractmethod
    async def snapshot(self) -> dict[str, File]: ...

    async def perform(self, action: Action) -> str:
        args = {name: as_text(value) for name, value in action.args.items()}
        for text in args.values():
            if "\0" in text or len(text.encode(errors="replace")) > MAX_TEXT_BYTES:
                raise ToolError(f"an argument must be text of at most {MAX_TEXT_BYTES} bytes")
        match action.tool, args:
            case "bash", {"command": command}:
                return _told(await self.shell(command))
            case "list_files", _:
                files = await self.snapshot()
                return "\n".join(sorted(path for path in files if files[path].data is not None))
            case "read_file", {"path": path}:
                return await self.read(path)
            case "write_file", {"path": path, "content": content}:
                await self.write(path, content)
            case "patch_file", {"path": path, "old": old, "new": new}:
                if (times := (text := await self.read(path)).count(old)) != 1:
                    raise ToolError(f"`old` must occur exactly once, and it occurs {times} times")
                await self.write(path, text.replace(old, new))
            case "delete_file", {"path": path}:
                await self.delete(path)
        return "ok"


class _InMemory(Workspace):
    def __init__(self, files: dict[str, str]) -> None:
        self._files = dict(files)

    async def read(self, path: str) -> str:
        if _relative(path) not in self._files:
            raise ToolError(f"{path}: no such file")
        return self._files[_relative(path)]

    async def write(self, path: str, text: str) -> None:
        self._files[_relative(path)] = text

    async def delete(self, path: str) -> None:
        await self.read(path)
        del self._files[_relative(path)]

    async def shell(self, command: str) -> Output:
        return Output(b"", 0)  # nothing is run

    async def snapshot(self) -> dict[str, File]:
        return {path: File(text.encode(errors="replace")) for path, text in self._files.items()}


class _InContainer(Workspace):
    def __init__(self, container: Container) -> None:
        self._container = container

    async def furnish(self, scenario: Scenario) -> None:
        files = chain.from_iterable(scenario.files.items())
        script = f"{_WRITE}set -e\n{scenario.setup}"
        if (output := await self._container.run(["sh", "-c", script, "sh", *files])).status != 0:
            raise SandboxError(f"the setup of {scenario.id} failed: {clip(_told(output), 200)}")

    async def read(self, path: str) -> str:
        return (await self._must("cat", "--", path)).text

    async def write(self, path: str, text: str) -> None:
        await self._must("sh", "-c", _WRITE, "sh", path, text)

    async def delete(self, path: str) -> None:
        await self._must("rm", "--", path)

    async def shell(self, command: str) -> Output:
        return await self._container.run(["sh", "-c", _SHELL, "sh", command])

    async def snapshot(self) -> dict[str, File]:
        """Reads every file, as root so that no mode hides one. Nothing is unpacked on disk."""
        pack_up = ["sh", "-c", "tar -cf - . 2> /dev/null"]
        output = await self._container.run(pack_up, MAX_SNAPSHOT_BYTES, as_root=True)
        try:
            if not output.limit:
                with tarfile.open(fileobj=io.BytesIO(output.data), mode="r:") as archive:
                    return {_relative(each.name): _file(archive, each) for each in archive}
        except (tarfile.TarError, KeyError):
            pass
        raise ToolError(f"the project cannot be read, or is over {MAX_SNAPSHOT_BYTES >> 20} MiB")

    async def _must(self, *argv: str) -> Output:
        if (output := await self._container.run(argv, MAX_TEXT_BYTES)).status != 0:
            raise ToolError(output.limit or clip(output.text, 200))
        return output


@asynccontextmanager
async def workspace(scenario: Scenario, sandbox: Sandbox | NoSandbox) -> AsyncIterator[Workspace]:
    if not scenario.sandbox:
        yield _InMemory(scenario.files)
        return
    if isinstance(sandbox, NoSandbox):
        raise SandboxError(sandbox.reason)
    async with sandbox.open() as container:
        await (real := _InContainer(container)).furnish(scenario)
        yield real


def _told(output: Output) -> str:
    text, half = output.text.rstrip(), MAX_TOLD // 2
    if len(text) > MAX_TOLD:
        text = f"{text[:half]}\n({len(text) - MAX_TOLD} characters left out)\n{text[-half:]}"
    if text and output.status == 0:
        return text
    return f"{text}\n({output.limit or f'exit status {output.status}'})".lstrip()


def _relative(path: str) -> str:
    return posixpath.relpath(posixpath.join(WORKSPACE, path), WORKSPACE)


def _file(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> File:
    if entry.issym():
        return File(entry.linkname.encode(errors="replace"), 0)
    content = archive.extractfile(entry)
    return File(content.read() if content else None, entry.mode)
