"""The control listener: GET reads the router's state, and PUT changes it."""

import asyncio
import hmac
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatekeeper.disk import write_durably
from gatekeeper.router.admission import Admission
from gatekeeper.router.fallback.server import Fallback
from gatekeeper.router.http import responses
from gatekeeper.router.http.engine import Pool
from gatekeeper.router.http.messages import Request

FORMAT = 1
MAX_COMMAND_BYTES = 16 * 1024
# What is saved, so that a router that restarts alone goes on as it was.
SAVED = {
    "number": int,
    "closed": bool,
    "paused": bool,
    "sample": float,
    "capture": int,
    "fallback": dict,
}


class Control:
    def __init__(self, admission: Admission, state_file: Path, token: bytes, listen: str) -> None:
        self._admission = admission
        self._state_file = state_file
        self._authorization = b"Bearer " + token
        self._listen = listen
        self._saved: dict[str, Any] = {key: kind() for key, kind in SAVED.items()}
        if state_file.exists():
            try:
                self._take(self._merged(json.loads(state_file.read_text())))
            except (ValueError, LookupError, TypeError):
                admission.closed = True  # only the controller can tell whether opening is safe

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        request, size = Request(), 0
        # Python 3.11 prints a traceback for a handler that is cancelled as the router stops.
        with suppress(OSError, ValueError, asyncio.CancelledError):
            async with asyncio.timeout(5):
                while not request.complete and size < MAX_COMMAND_BYTES:
                    if not (data := await reader.read(MAX_COMMAND_BYTES)):
                        break
                    size += len(data)
                    request.feed(data)
            if request.complete:
                writer.write(self._handle(request))
        writer.close()

    def _handle(self, request: Request) -> bytes:
        if not hmac.compare_digest(request.headers.get(b"authorization", b""), self._authorization):
            return responses.error(401, "bad_token", "The router's control token is needed.")
        if request.parser.get_method() == b"PUT" and (refusal := self._command(request.body)):
            return refusal
        admission = self._admission
        state = {
            "number": self._saved["number"],
            "closed": admission.closed,
            "paused": admission.paused,
            "in_flight": admission.in_flight,
            "held": len(admission.held),
            "answered": admission.statuses.total(),
            "refused": admission.refused_total,
            "checked": admission.sampler.checked,
            "faults": admission.sampler.faults,
            "known_keys": len(admission.stand_in.memory.accepted),
            "listen": self._listen,
            "engine_url": admission.pool.url,
            "hold": admission.hold,
            "pid": os.getpid(),
        }
        return responses.respond(200, json.dumps(state), extra="connection: close\r\n")

    def _command(self, body: bytearray) -> bytes | None:
        admission = self._admission
        try:
            command = {"closed": admission.closed, "paused": admission.paused, **json.loads(body)}
            switches = self._merged(command)
            hold = float(command.get("hold", admission.hold))
            url = command.get("engine_url", admission.pool.url)
            pool = admission.pool if url == admission.pool.url else Pool(url)
        except (ValueError, LookupError, TypeError) as error:
            return responses.error(400, "bad_command", f"The command is not valid: {error}")
        if switches["number"] <= (latest := self._saved["number"]):
            return responses.error(409, "stale_command", f"Command {latest} came first.")
        try:
            write_durably(self._state_file, json.dumps({"format": FORMAT, **switches}))
        except OSError as error:
            # A full disk must not keep the lane shut. Unsaved, an opening errs on the safe side.
            admission.closed = admission.closed and switches["closed"]
            admission.release()
            return responses.error(507, "not_saved", f"The router cannot save its state: {error}")
        admission.hold, admission.pool = hold, pool
        self._take(switches)
        return None

    def _merged(self, changes: dict[str, Any]) -> dict[str, Any]:
        """Returns the saved state with these changes. Only the settings may be left out."""
        merged = {key: changes[key] for key in ("number", "closed", "paused")}
        merged |= {key: changes.get(key, self._saved[key]) for key in SAVED.keys() - merged}
        for key, kind in SAVED.items():
            if type(merged[key]) is not kind:
                raise TypeError(f"{key} must be {kind.__name__}")
        _fallback(merged)  # fails now, and not after it is saved
        return merged

    def _take(self, saved: dict[str, Any]) -> None:
        admission, self._saved = self._admission, saved
        admission.closed, admission.paused = saved["closed"], saved["paused"]
        admission.sampler.share, admission.sampler.capture = saved["sample"], saved["capture"]
        admission.stand_in.fallback = _fallback(saved)
        admission.release()


def _fallback(saved: dict[str, Any]) -> Fallback | None:
    return Fallback(**saved["fallback"]) if saved["fallback"] else None
