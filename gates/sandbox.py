"""What a sandbox is to the gates. Whoever has Docker hands one in."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

DEFAULT_IMAGE = "python:3.12-slim"
WORKSPACE = "/work"
MAX_TEXT_BYTES = 64 * 1024  # of a file or a command, which travel as one argument
MAX_OUTPUT_BYTES = 2**20


class SandboxError(Exception):
    """The sandbox itself failed, which is never held against a model."""


@dataclass(frozen=True)
class Output:
    data: bytes
    status: int | None  # None if a limit ended it
    limit: str = ""  # which one

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Container(Protocol):
    async def run(
        self, argv: Sequence[str], max_bytes: int = MAX_OUTPUT_BYTES, as_root: bool = False
    ) -> Output:
        """Runs a command in the workspace, with standard error merged into the output."""


class Sandbox(Protocol):
    @property
    def image_id(self) -> str: ...

    def open(self) -> AbstractAsyncContextManager[Container]:
        """Starts a fresh container, which is removed afterwards."""


@dataclass(frozen=True)
class NoSandbox:
    reason: str = "there is no sandbox"
    image_id = ""
