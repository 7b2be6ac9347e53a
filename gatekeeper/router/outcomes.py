"""Counts how the engine answers each client on each inference route. Nothing here is sampled."""

import hashlib
import re
from collections import Counter

from gatekeeper.router.http.exchange import Exchange

MAX_CLIENTS = 256  # beyond which the one that came first is forgotten
# These say nothing of a model: a wrong key, a slow or huge upload, a rate limit.
CLIENTS_OWN = frozenset({401, 403, 408, 413, 429})
_PROGRAM = re.compile(rb"[\w.-]{1,40}(?:/[A-Za-z]{2,20})?")  # in a User-Agent, without its version


def client_name(peer: object, user_agent: bytes) -> str:
    program = _PROGRAM.match(user_agent)
    return f"{program[0].decode() if program else 'unknown'} at {peer}"


class Outcomes:
    def __init__(self) -> None:
        self.errors: Counter[bytes] = Counter()  # by route
        # Requests served, failed, and failed with a 5xx, by route and by client.
        self._counts: dict[tuple[bytes, object, bytes, bytes], list[int]] = {}

    def add(self, exchange: Exchange) -> None:
        if exchange.status in CLIENTS_OWN:
            return
        key = (exchange.route, exchange.client.peer, exchange.user_agent, exchange.credentials)
        if (counts := self._counts.get(key)) is None:
            if len(self._counts) >= MAX_CLIENTS:
                del self._counts[next(iter(self._counts))]
            counts = self._counts[key] = [0, 0, 0]
        if exchange.status < 400:
            counts[0] += 1
        else:
            counts[1] += 1
            counts[2] += exchange.status >= 500
            self.errors[exchange.route] += 1

    def clear(self) -> None:
        self._counts.clear()

    def report(self, salt: bytes) -> dict[str, list[int]]:
        """Returns the counts under `PATH CLIENT`, where the client is a hash."""
        return {
            f"{route.decode().split()[1]} {_digest(salt, client)}": counts[:2]
            for (route, *client), counts in self._counts.items()
        }

    def by_name(self) -> dict[str, list[int]]:
        """Returns each client's requests and server errors, under a name that people can read."""
        totals: dict[str, list[int]] = {}
        for (_, peer, user_agent, _), (served, failed, errors) in self._counts.items():
            total = totals.setdefault(client_name(peer, user_agent), [0, 0])
            total[0] += served + failed
            total[1] += errors
        return totals


def _digest(salt: bytes, client: object) -> str:
    return hashlib.blake2s(salt + repr(client).encode(), digest_size=6).hexdigest()
