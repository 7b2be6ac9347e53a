"""Counts how the engine answers each client on each inference route. Nothing here is sampled."""

import hashlib
from collections import Counter

from gatekeeper.router.http.exchange import Exchange

MAX_CLIENTS = 256  # beyond which the one that came first is forgotten
# These say nothing of a model: a wrong key, a slow or huge upload, a rate limit.
CLIENTS_OWN = frozenset({401, 403, 408, 413, 429})


class Outcomes:
    def __init__(self) -> None:
        self.errors: Counter[bytes] = Counter()  # by route
        # Requests served and failed, by route and by what tells one client from another.
        self._counts: dict[tuple[bytes, object, bytes, bytes], list[int]] = {}

    def add(self, exchange: Exchange) -> None:
        if exchange.status in CLIENTS_OWN:
            return
        key = (exchange.route, exchange.client.peer, exchange.user_agent, exchange.credentials)
        if (counts := self._counts.get(key)) is None:
            if len(self._counts) >= MAX_CLIENTS:
                del self._counts[next(iter(self._counts))]
            counts = self._counts[key] = [0, 0]
        if exchange.status < 400:
            counts[0] += 1
        else:
            counts[1] += 1
            self.errors[exchange.route] += 1

    def clear(self) -> None:
        self._counts.clear()

    def report(self, salt: bytes) -> dict[str, list[int]]:
        """Returns the counts under `PATH CLIENT`, where the client is a hash."""
        return {
            f"{route.decode().split()[1]} {_digest(salt, client)}": counts
            for (route, *client), counts in self._counts.items()
        }


def _digest(salt: bytes, client: object) -> str:
    return hashlib.blake2s(salt + repr(client).encode(), digest_size=6).hexdigest()
