"""The control listener: GET reads the router's state, and PUT changes it."""

import asyncio
import hmac
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatekeeper.common.disk import write_durably
from gatekeeper.router import STATE_FILE
from gatekeeper.router.admission import Admission
from gatekeeper.router.fallback.server import FallbackServer
from gatekeeper.router.finishing import still_in_flight
from gatekeeper.router.http import responses
from gatekeeper.router.http.clients import Clients
from gatekeeper.router.http.engine import Pool
from gatekeeper.router.http.messages import Request
from gatekeeper.router.outage import Outage
from gatekeeper.router.upstreams import Upstream

FORMAT = 1
MAX_COMMAND_BYTES = 16 * 1024
TRAFFIC = b"/traffic?after="
# What is saved, so that a router that restarts alone goes on as it was.
SAVED = {
    "number": int,
    "closed": bool,
    "paused": bool,
    "sample": float,
    "capture": int,
    "fallback": dict,
    "outage": dict,
    "spare": dict,
    "replicas": list,
}

Json = dict[str, Any]


class Control:
    def __init__(self, admission: Admission, clients: Clients, folder: Path, facts: Json) -> None:
        self.replaced = False
        self._admission, self._upstreams = admission, admission.upstreams
        self._clients = clients
        self._folder = folder
        self._facts = facts  # about this process, which no command changes
        self._authorization = b"Bearer " + clients.token
        self._saved: Json = {key: kind() for key, kind in SAVED.items()}
        if (folder / STATE_FILE).exists():
            try:
                self._take(self._merged(json.loads((folder / STATE_FILE).read_text())))
            except (ValueError, LookupError, TypeError):
                admission.closed = True  # only the controller can tell whether opening is safe

    @property
    def state_text(self) -> str | None:
        """Returns what the state file should hold, once there has been a command."""
        return _state_text(self._saved) if self._saved["number"] else None

    def live_state(self) -> Json:
        """Returns what a successor needs, including what could not be saved."""
        spare = self._upstreams.spare
        live = {"closed": self._admission.closed, "engine_url": self._upstreams.lane.pool.url}
        answering = {"spare_answers": spare and spare.answers, "replicas": self._answering_replicas}
        return self._saved | live | answering

    def inherit(self, state: Json) -> None:
        """Goes on from the router before. Only the controller moves a lane to another engine."""
        self._upstreams.lane.pool = Pool(state["engine_url"])
        self._take(self._merged(state))
        if self._upstreams.spare:  # or requests would be held while it is asked
            self._upstreams.spare.answers = bool(state.get("spare_answers"))
        for replica in self._upstreams.replicas.values():
            replica.answers = True

    @property
    def _answering_replicas(self) -> list[str]:
        return [url for url, replica in self._upstreams.replicas.items() if replica.answers]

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
                writer.write(responses.closing(self._handle(request)))
        writer.close()

    def _handle(self, request: Request) -> bytes:
        if self.replaced:  # the same address now leads to the successor
            return responses.respond(307, "", extra="location: /\r\n")
        if not hmac.compare_digest(request.headers.get(b"authorization", b""), self._authorization):
            return responses.error(401, "bad_token", "The router's control token is needed.")
        if request.parser.get_method() == b"PUT" and (refusal := self._command(request.body)):
            return refusal
        if request.url.startswith(TRAFFIC):
            return self._traffic(int(request.url.removeprefix(TRAFFIC)))
        admission, spare = self._admission, self._upstreams.spare
        finishing = still_in_flight(self._folder)
        state = {
            "number": self._saved["number"],
            "closed": admission.closed,
            "paused": admission.paused,
            "stopping": admission.stopping,
            "in_flight": self._upstreams.at_lane + finishing,
            "replicas": self._answering_replicas,
            "at_other_replicas": self._upstreams.at_other_replicas + finishing,
            "on_spare": admission.is_on_spare,
            "at_spare": self._upstreams.in_flight["spare"] + finishing,
            "spare_answers": spare.answers if spare else None,
            "spare_lost_at": spare.lost_at if spare else None,
            "held": len(admission.held),
            "answered": admission.statuses.total(),
            "refused": admission.refused_total,
            "begun": admission.begun,
            "ended": admission.ended,
            "checked": admission.sampler.checked,
            "faults": admission.sampler.faults,
            "replies": admission.sampler.of_this_engine,
            "error_replies": admission.sampler.error_replies,
            "shapes": admission.sampler.shapes,
            "outcomes": admission.outcomes.report(self._clients.token),
            "known_keys": len(self._upstreams.fallback.memory.accepted),
            "engine_url": self._upstreams.lane.pool.url,
            "hold": admission.hold,
            "pid": os.getpid(),
            **self._facts,
        }
        return responses.respond(200, json.dumps(state))

    def _traffic(self, after: int) -> bytes:
        sampler = self._admission.sampler
        report = {
            "started": self._facts["started"],
            "clients": self._admission.outcomes.by_name(),
            "timed": sampler.timed,
            "replies": sampler.figures_after(after),
        }
        return responses.respond(200, json.dumps(report))

    def _command(self, body: bytearray) -> bytes | None:
        admission, lane = self._admission, self._upstreams.lane
        try:
            command = {"closed": admission.closed, "paused": admission.paused, **json.loads(body)}
            switches = self._merged(command)
            hold = float(command.get("hold", admission.hold))
            idle_timeout = float(command.get("idle_timeout", self._clients.idle_timeout))
            url = command.get("engine_url", lane.pool.url)
            pool = lane.pool if url == lane.pool.url else Pool(url)
        except (ValueError, LookupError, TypeError) as error:
            return responses.error(400, "bad_command", f"The command is not valid: {error}")
        if switches["number"] <= (latest := self._saved["number"]):
            return responses.error(409, "stale_command", f"Command {latest} came first.")
        try:
            write_durably(self._folder / STATE_FILE, _state_text(switches))
        except OSError as error:
            # A full disk must not keep the lane shut. Unsaved, an opening errs on the safe side.
            admission.closed = admission.closed and switches["closed"]
            admission.release()
            return responses.error(507, "not_saved", f"The router cannot save its state: {error}")
        admission.hold, lane.pool, self._clients.idle_timeout = hold, pool, idle_timeout
        if command.get("recount"):  # another engine serves from here on
            admission.outcomes.clear()
            admission.sampler.shapes.clear()
            admission.sampler.of_this_engine.clear()
        self._take(switches)
        return None

    def _merged(self, changes: Json) -> Json:
        """Returns the saved state with these changes. Only the settings may be left out."""
        merged = {key: changes[key] for key in ("number", "closed", "paused")}
        merged |= {key: changes.get(key, self._saved[key]) for key in SAVED.keys() - merged}
        for key, kind in SAVED.items():
            if type(merged[key]) is not kind:
                raise TypeError(f"{key} must be {kind.__name__}")
        for read in (_fallback, _spare, _replicas, _outage):
            read(merged)  # fails now, and not after it is saved
        return merged

    def _take(self, saved: Json) -> None:
        admission, self._saved = self._admission, saved
        admission.closed, admission.paused = saved["closed"], saved["paused"]
        admission.sampler.share, admission.sampler.capture = saved["sample"], saved["capture"]
        self._upstreams.fallback.server = _fallback(saved)
        admission.outage = _outage(saved)
        admission.use_spare(_spare(saved))
        admission.use_replicas(_replicas(saved))
        admission.release()


def _state_text(switches: Json) -> str:
    return json.dumps({"format": FORMAT, **switches})


def _fallback(saved: Json) -> FallbackServer | None:
    return FallbackServer(**saved["fallback"]) if saved["fallback"] else None


def _spare(saved: Json) -> Upstream | None:
    return Upstream("spare", **saved["spare"]) if saved["spare"] else None


def _replicas(saved: Json) -> list[str]:
    return [Pool(str(url)).url for url in saved["replicas"]]


def _outage(saved: Json) -> Outage:
    return Outage(bool(saved["outage"].get("holds")), float(saved["outage"].get("ends", 0)))
