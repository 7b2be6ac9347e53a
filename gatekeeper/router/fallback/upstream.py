"""Answers for the engine while it is away: model lists from memory, inference from the fallback."""

import sys

from gatekeeper.router import SOURCE_HEADER, routes
from gatekeeper.router.fallback.memory import Memory
from gatekeeper.router.fallback.server import Declined, FallbackServer
from gatekeeper.router.http import responses
from gatekeeper.router.http.exchange import Exchange

MAX_AT_FALLBACK = 1024


class FallbackUpstream:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self.server: FallbackServer | None = None
        self.busy = self.answered = self.declined = 0
        self._last_cause = ""

    def model_list(self, exchange: Exchange) -> bytes | None:
        if exchange.route == routes.MODELS and self.memory.models and self.memory.admits(exchange):
            return responses.respond(200, self.memory.models, extra=f"{SOURCE_HEADER}: memory\r\n")
        return None

    def takes(self, exchange: Exchange) -> bool:
        return bool(self.server) and exchange.route in routes.INFERENCE and not exchange.diverted

    async def answer(self, exchange: Exchange) -> bool:
        """Has the fallback answer, and returns False if the request must wait after all."""
        self.busy += 1
        try:
            if not self.memory.admits(exchange):
                raise Declined("the engine has not been seen to accept the caller's key")
            if not self.server or self.busy > MAX_AT_FALLBACK:
                raise Declined("it has no room")
            await self.server.answer(exchange)
        except Declined as cause:
            self.declined += 1
            if self._last_cause != str(cause):
                self._last_cause = str(cause)
                print(
                    f"router: holding a request for want of the fallback: {cause}", file=sys.stderr
                )
            return False
        finally:
            self.busy -= 1
            if exchange.status == 200:
                self.answered += 1
        return True
