"""All connections from clients. It bounds their number, and drops those that have stalled."""

import asyncio
import resource
from collections.abc import Callable

from gatekeeper.router.http.client import ClientConnection
from gatekeeper.router.http.exchange import Dispatcher

SWEEP_SECONDS = 1.0
SPARE_FILES = 128  # for the control port, the checker and the router's own files


def connection_limit() -> int:
    """Returns how many clients fit the limit on open files, if each needs the engine too."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(files - SPARE_FILES, SPARE_FILES) // 2 if files > 0 else 2**20


class Clients:
    def __init__(
        self,
        dispatcher: Dispatcher,
        token: bytes,
        own_page: Callable[[bytes], bytes],
        idle_timeout: float,
    ) -> None:
        self.dispatcher = dispatcher
        self.token = token
        self.own_page = own_page
        self.idle_timeout = idle_timeout
        self.leaving = False
        self.connections: dict[ClientConnection, float] = {}  # seconds for which each has stalled
        self._limit = connection_limit()

    def connect(self) -> ClientConnection:
        return ClientConnection(self)

    def add(self, connection: ClientConnection) -> None:
        """Makes room if need be, at the cost of the oldest connection that is not being served."""
        if len(self.connections) >= self._limit:
            spare = (each for each in self.connections if not each.awaits_reply)
            self.discard(dropped := next(spare, connection))
            dropped.transport.abort()
            if dropped is connection:
                return
        self.connections[connection] = 0
        connection.regulate()

    def discard(self, connection: ClientConnection) -> None:
        self.connections.pop(connection, None)

    def leave(self) -> None:
        """Stops reading from each connection as soon as it is between requests."""
        self.leaving = True
        for connection in self.connections:
            connection.regulate()

    async def drop_stalled(self) -> None:
        """Looks at all of them each second, so that no request pays for a timer of its own."""
        while True:
            await asyncio.sleep(pause := min(SWEEP_SECONDS, self.idle_timeout / 4))
            for connection, stalled in list(self.connections.items()):
                self.connections[connection] = stalled + pause if connection.has_stalled() else 0
                if self.connections[connection] >= self.idle_timeout:
                    connection.time_out()
