"""Serves the web application, with few enough connections that a restore never lacks files."""

import asyncio
import os
import resource
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gatekeeper.config.file import Config
from gates.common.errors import InputError

MAX_CONNECTIONS = 256
ACCEPTED_AT_ONCE = 16  # they take up files before they are counted
WAITING_IN_KERNEL = 2048


class _Bounded(HttpToolsProtocol):
    """Makes room for a new connection at the cost of the oldest that waits for no answer."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.opened = self.loop.time()
        others = [each for each in cast(set[_Bounded], self.connections) if each.is_open]
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        if len(others) > (min(MAX_CONNECTIONS, files // 4) if files > 0 else MAX_CONNECTIONS):
            min(others, key=lambda each: (each.awaits_answer, each.opened)).transport.abort()

    @property
    def is_open(self) -> bool:
        return not self.transport.is_closing() or self.transport.get_write_buffer_size() > 0

    @property
    def awaits_answer(self) -> bool:
        if not self.cycle or self.flow.write_paused:
            return False
        return not (self.cycle.more_body or self.cycle.response_complete)


class Server(uvicorn.Server):
    def __init__(self, app: FastAPI) -> None:
        settings = uvicorn.Config(
            app,
            http=_Bounded,
            ws="none",
            backlog=ACCEPTED_AT_ONCE,
            log_level="warning",
            timeout_graceful_shutdown=2,
        )
        super().__init__(settings)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for each in sockets or []:
            each.listen(WAITING_IN_KERNEL)  # asyncio has one setting for both numbers

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the API stays up while a stop restores the lanes


def listen(config: Config) -> socket.socket:
    host, _, port = config.listen.rpartition(":")
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise InputError(
            f"{config.path}: listen: {config.listen}: {cause}. Choose another."
        ) from None
    # asyncio does this only for sockets of its own making. Without it, replies wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
