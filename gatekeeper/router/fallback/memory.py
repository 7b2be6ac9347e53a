"""What the router has seen of the engine: the keys that it accepts, and its list of models.

The router does not know how the engine checks keys. It stands in for the engine only towards
callers whose very key the engine has accepted.
"""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import write_durably
from gatekeeper.router import routes
from gatekeeper.router.http.exchange import Exchange
from gatekeeper.router.http.messages import Response

MAX_KEYS = 256
MAX_LIST_BYTES = 2**20
FRESH_SECONDS = 3600


class Memory:
    def __init__(self, file: Path, salt: bytes) -> None:
        self.models = ""
        self.accepted: dict[str, float] = {}  # when each key last was, by its digest
        self._file, self._salt = file, salt
        # Some engines list their models to anyone, so a listing says nothing about inference.
        self._anyone = {listing: self._digest(b"", listing) for listing in (False, True)}
        with suppress(OSError, ValueError, LookupError, TypeError):
            saved = json.loads(file.read_text())
            self.accepted = dict.fromkeys(saved["accepted"], time.monotonic())
            self.models = str(saved["models"])

    def admits(self, exchange: Exchange) -> bool:
        return any(
            self._digest(credentials, listing) in self.accepted
            for credentials in (exchange.credentials, b"")
            for listing in {False, exchange.route == routes.MODELS}
        )

    def learn(self, exchange: Exchange, new_engine: bool) -> None:
        """Notes whether the engine accepted a key, from the status that it gave."""
        listing = exchange.route == routes.MODELS
        if exchange.status == 200 and exchange.probe and not listing:
            self._renew(self._digest(exchange.credentials, listing), new_engine)
        elif exchange.status == 200 and self._anyone[listing] not in self.accepted:
            key = self._digest(exchange.credentials, listing)
            if key in self.accepted:
                self.accepted[key] = time.monotonic()
            elif len(self.accepted) < MAX_KEYS:
                self.accepted[key] = time.monotonic()
                self._save()
        elif exchange.status in (401, 403):
            refused = {self._digest(exchange.credentials, each) for each in self._anyone}
            if refused := self.accepted.keys() & {*refused, *self._anyone.values()}:
                self.accepted = {k: when for k, when in self.accepted.items() if k not in refused}
                self._save()

    def forget_keys(self) -> None:
        self.accepted = {}
        self._save()

    def keep_models(self, listing: str, durably: bool) -> None:
        durably, self.models = durably or not self.models, listing
        if durably:  # not each time, as vLLM puts the time of the call in the list
            self._save()

    def _renew(self, key: str, new_engine: bool) -> None:
        """Keeps a probe's key, which is current, and drops those that may have been revoked."""
        now = time.monotonic()
        others = {} if new_engine or key not in self.accepted else self.accepted
        fresh = {other: when for other, when in others.items() if now - when < FRESH_SECONDS}
        self.accepted = {**fresh, key: now}
        self._save()

    def _digest(self, credentials: bytes, listing: bool) -> str:
        return hashlib.blake2s(b"%b%d%b" % (self._salt, listing, credentials)).hexdigest()

    def _save(self) -> None:
        with suppress(OSError):
            saved = {"accepted": list(self.accepted), "models": self.models}
            write_durably(self._file, json.dumps(saved))


class Listing:
    """Stands in for an exchange's `write`, to copy a list of models as it passes."""

    def __init__(self, memory: Memory, exchange: Exchange) -> None:
        self._memory, self._write, self._probe = memory, exchange.write, exchange.probe
        self._raw = bytearray()

    def __call__(self, data: bytes) -> None:
        self._write(data)
        self._raw += data[: MAX_LIST_BYTES - len(self._raw)]

    def end(self, abandoned: bool) -> None:
        with suppress(ValueError):
            response = Response(self._raw)
            if response.complete and response.status == 200 and not response.compressed:
                self._memory.keep_models(response.body.decode(), durably=self._probe)
