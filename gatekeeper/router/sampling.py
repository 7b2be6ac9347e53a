"""Hands a share of replies to the checker's process. No client ever waits for it."""

import asyncio
import json
import struct
import sys
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from random import random
from subprocess import PIPE
from typing import Any, NamedTuple

from gatekeeper.router.http.exchange import Exchange
from gatekeeper.router.outcomes import client_name

# Before each sample come the sizes of its three parts: facts as JSON, its request and its reply.
# The checker answers with a line of JSON: the request's shape, the codes that it found and the
# reply's figures, each if it can tell.
FRAME = struct.Struct("!III")

_LAST_EVENTS = tuple(
    b"\nevent: %b" % name
    for name in (b"message_stop", b"response.completed", b"response.incomplete")
)
MAX_KEPT_BYTES = 32 * 2**20
MAX_WAITING = 256
MAX_SHAPES = 256
AFTER_A_REFUSAL = 50  # replies that are all copied, to see whether its shape is ever served
RESTART_SECONDS = 1.0
# Replies that are timed. While the drawn ones leave half of that unused, others are copied too.
TIMED_PER_SECOND, TIMED_AT_ONCE = 2, 40
MAX_FIGURES = 1000  # of the latest replies, for the controller to collect


class Copy(NamedTuple):
    request: bytes
    reply: bytearray
    status: int
    drawn: bool  # at random, so that it may count towards a rate
    facts: dict[str, Any]


class Sampler:
    def __init__(self, folder: Path, load: Callable[[], int]) -> None:
        self.load = load  # counts the requests at the engine
        self.share = 0.0
        self.capture = 0
        self.checked = self.skipped = self.dropped = 0
        self.faults: Counter[str] = Counter()  # replies, by their set of fault codes
        self.findings = Counter({"hazard": 0})  # so that Prometheus sees the first as an increase
        self.of_this_engine: Counter[str] = Counter()  # as `faults`, with "" for the clean ones
        self.error_replies = 0  # checked ones whose status was their fault
        self.shapes: dict[str, list[int]] = {}  # how often each was seen served, and refused
        self.kept_bytes = 0
        self.timed = 0
        self._figures: deque[dict[str, Any]] = deque(maxlen=MAX_FIGURES)
        self._still_to_copy = 0
        self._timing_due = 0.0
        self._command = sys.executable, "-m", "gatekeeper.checker", str(folder)
        self._waiting: asyncio.Queue[Copy] = asyncio.Queue(MAX_WAITING)

    def consider(self, exchange: Exchange) -> None:
        """Copies a reply at random, since agents' turns are periodic, or for its shape or speed."""
        drawn = random() < self.share
        is_timed = self._may_time(TIMED_AT_ONCE if drawn else TIMED_AT_ONCE // 2)
        if not (drawn or self._wants_shape(exchange) or is_timed):
            return
        if self._waiting.full() or not (request := exchange.whole_request()):
            self.dropped += drawn
        else:
            kind = TimedReply if is_timed else SampledReply
            exchange.write = exchange.recording = kind(self, exchange, request, drawn)

    def figures_after(self, timed: int) -> list[dict[str, Any]]:
        """Returns the figures of the replies since so many had been timed."""
        return list(self._figures)[timed - self.timed :] if timed < self.timed else []

    def _may_time(self, at_once: int) -> bool:
        now = time.monotonic()
        if self._timing_due - now >= at_once / TIMED_PER_SECOND or not (
            self.share and self._has_room
        ):
            return False
        self._timing_due = max(self._timing_due, now) + 1 / TIMED_PER_SECOND
        return True

    @property
    def _has_room(self) -> bool:
        """Leaves half of the room for the drawn replies."""
        return self._waiting.qsize() < MAX_WAITING // 2 and self.kept_bytes < MAX_KEPT_BYTES // 2

    def _wants_shape(self, exchange: Exchange) -> bool:
        if not (self._still_to_copy or exchange.status >= 400) or not self.share:
            return False
        self._still_to_copy = max(self._still_to_copy - 1, 0)
        return self._has_room

    def submit(self, copy: Copy) -> None:
        if self._waiting.full():
            self.dropped += copy.drawn
        else:
            self.kept_bytes += len(copy.request) + len(copy.reply)
            self._waiting.put_nowait(copy)

    async def run(self) -> None:
        """Feeds the checker, which starts with the first sample, and again after its death."""
        checker = None
        while True:
            copy = await self._waiting.get()
            try:
                if checker is None or checker.returncode is not None:
                    checker = await asyncio.create_subprocess_exec(
                        *self._command, stdin=PIPE, stdout=PIPE
                    )
                await self._check(checker, copy)
            except (OSError, ValueError, RuntimeError):  # the last is uvloop's, for a closed pipe
                print("router: the checker failed, and will be started again", file=sys.stderr)
                self.dropped += 1
                if checker:
                    with suppress(ProcessLookupError):
                        checker.kill()
                checker = None
                await asyncio.sleep(RESTART_SECONDS)
            self.kept_bytes -= len(copy.request) + len(copy.reply)

    async def _check(self, checker: asyncio.subprocess.Process, copy: Copy) -> None:
        assert checker.stdin and checker.stdout
        facts = json.dumps(copy.facts | {"capture": self.capture, "drawn": copy.drawn}).encode()
        parts = (facts, copy.request, copy.reply)
        checker.stdin.write(b"".join([FRAME.pack(*map(len, parts)), *parts]))
        found = json.loads(await checker.stdout.readline())
        if figures := found.get("figures"):
            self._figures.append(figures)
            self.timed += 1
        if shape := found.get("shape"):
            counts = self.shapes[shape] = self.shapes.pop(shape, [0, 0])  # the latest is last
            counts[found["refused"]] += 1
            if found["refused"]:
                self._still_to_copy = AFTER_A_REFUSAL
            if len(self.shapes) > MAX_SHAPES:
                del self.shapes[next(iter(self.shapes))]
        if not copy.drawn:
            return
        if "findings" not in found:
            self.skipped += 1
            return
        self.checked += 1
        self.error_replies += copy.status >= 400
        if copy.status < 400:
            self.of_this_engine[",".join(found["faults"])] += 1
        self.findings.update(found["findings"])
        if found["faults"]:
            self.faults[",".join(found["faults"])] += 1


class SampledReply:
    """Stands in for an exchange's `write`, so a reply that is not sampled pays nothing."""

    def __init__(self, sampler: Sampler, exchange: Exchange, request: bytes, drawn: bool) -> None:
        self._sampler, self._write, self._request = sampler, exchange.write, request
        self._status, self._drawn = exchange.status, drawn
        self._reply: bytearray | None = bytearray()
        self._facts: dict[str, Any] = {
            "client": client_name(exchange.client.peer, exchange.user_agent)
        }
        sampler.kept_bytes += len(request)

    def __call__(self, data: bytes) -> None:
        self._write(data)
        if self._reply is not None:
            self._reply += data
            self._sampler.kept_bytes += len(data)
            if self._sampler.kept_bytes > MAX_KEPT_BYTES:
                self._sampler.dropped += self._drawn
                self._let_go(self._reply)

    def end(self, abandoned: bool) -> None:
        request, reply = self._request, self._reply
        if reply is None:
            return
        self._let_go(reply)
        # Clients may hang up at the last event, just ahead of the response's last bytes.
        if abandoned and not _has_ended(reply):
            self._sampler.skipped += self._drawn
        else:
            self._sampler.submit(Copy(request, reply, self._status, self._drawn, self._facts))

    def _let_go(self, reply: bytearray) -> None:
        self._sampler.kept_bytes -= len(self._request) + len(reply)
        self._request, self._reply = b"", None


class TimedReply(SampledReply):
    """Also notes when each piece came, and how busy the engine was."""

    def __init__(self, sampler: Sampler, exchange: Exchange, request: bytes, drawn: bool) -> None:
        super().__init__(sampler, exchange, request, drawn)
        self._sent = exchange.sent_at
        self._facts |= {"load": 1, "arrivals": []}

    def __call__(self, data: bytes) -> None:
        super().__call__(data)
        if self._reply is not None:
            self._facts["arrivals"].append((round(time.monotonic() - self._sent, 5), len(data)))
            self._facts["load"] = max(self._facts["load"], self._sampler.load())


def _has_ended(stream: bytearray) -> bool:
    last_event = stream[max(stream.rfind(b"\nevent: "), 0) :]
    named = last_event.startswith(_LAST_EVENTS) and b"\n\n" in last_event[-32:]
    return named or b"data: [DONE]" in stream[-32:]
