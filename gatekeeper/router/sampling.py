"""Hands a share of chat replies to the checker's process. No client ever waits for it."""

import asyncio
import json
import struct
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import random
from subprocess import PIPE

from gatekeeper.router.http.exchange import Exchange

# Before each sample: how many requests to capture, and the sizes of its request and its reply.
# The checker answers with a line of JSON: the codes that it found, or null if it cannot judge.
FRAME = struct.Struct("!III")

MAX_KEPT_BYTES = 32 * 2**20
MAX_WAITING = 256
RESTART_SECONDS = 1.0


class Sampler:
    def __init__(self, capture_folder: Path) -> None:
        self.share = 0.0
        self.capture = 0
        self.checked = self.skipped = self.dropped = 0
        self.faults: Counter[str] = Counter()  # replies, by their set of fault codes
        self.findings = Counter({"hazard": 0})  # so that Prometheus sees the first as an increase
        self.kept_bytes = 0
        self._command = (sys.executable, "-m", "gatekeeper.checker", str(capture_folder))
        self._waiting: asyncio.Queue[tuple[bytes, bytearray]] = asyncio.Queue(MAX_WAITING)

    def consider(self, exchange: Exchange) -> None:
        """Copies a reply or not, at random, since agents' turns are periodic."""
        if random() >= self.share:
            return
        if self._waiting.full() or not (request := exchange.whole_request()):
            self.dropped += 1
        else:
            exchange.write = exchange.recording = SampledReply(self, exchange, request)

    def submit(self, request: bytes, reply: bytearray) -> None:
        if self._waiting.full():
            self.dropped += 1
        else:
            self.kept_bytes += len(request) + len(reply)
            self._waiting.put_nowait((request, reply))

    async def run(self) -> None:
        """Feeds the checker, which starts with the first sample, and again after its death."""
        checker = None
        while True:
            request, reply = await self._waiting.get()
            try:
                if checker is None or checker.returncode is not None:
                    checker = await asyncio.create_subprocess_exec(
                        *self._command, stdin=PIPE, stdout=PIPE
                    )
                await self._check(checker, request, reply)
            except (OSError, ValueError, RuntimeError):  # the last is uvloop's, for a closed pipe
                print("router: the checker failed, and will be started again", file=sys.stderr)
                self.dropped += 1
                if checker:
                    with suppress(ProcessLookupError):
                        checker.kill()
                checker = None
                await asyncio.sleep(RESTART_SECONDS)
            self.kept_bytes -= len(request) + len(reply)

    async def _check(
        self, checker: asyncio.subprocess.Process, request: bytes, reply: bytearray
    ) -> None:
        assert checker.stdin and checker.stdout
        checker.stdin.write(FRAME.pack(self.capture, len(request), len(reply)) + request + reply)
        if (found := json.loads(await checker.stdout.readline())) is None:
            self.skipped += 1
            return
        self.checked += 1
        self.findings.update(found["findings"])
        if found["faults"]:
            self.faults[",".join(found["faults"])] += 1


class SampledReply:
    """Stands in for an exchange's `write`, so a reply that is not sampled pays nothing."""

    def __init__(self, sampler: Sampler, exchange: Exchange, request: bytes) -> None:
        self._sampler, self._write, self._request = sampler, exchange.write, request
        self._reply: bytearray | None = bytearray()
        sampler.kept_bytes += len(request)

    def __call__(self, data: bytes) -> None:
        self._write(data)
        if self._reply is not None:
            self._reply += data
            self._sampler.kept_bytes += len(data)
            if self._sampler.kept_bytes > MAX_KEPT_BYTES:
                self._sampler.dropped += 1
                self._let_go(self._reply)

    def end(self, abandoned: bool) -> None:
        request, reply = self._request, self._reply
        if reply is None:
            return
        self._let_go(reply)
        # Clients may hang up at [DONE], just ahead of the response's last bytes.
        if abandoned and b"data: [DONE]" not in reply[-32:]:
            self._sampler.skipped += 1
        else:
            self._sampler.submit(request, reply)

    def _let_go(self, reply: bytearray) -> None:
        self._sampler.kept_bytes -= len(self._request) + len(reply)
        self._request, self._reply = b"", None
