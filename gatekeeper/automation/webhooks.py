"""Webhooks. Each delivery is a task of its own, and a file until it is done or given up."""

import asyncio
import hmac
import html
import json
import logging
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from pydantic import BaseModel

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.config.file import Webhook
from gatekeeper.records.health import Incident
from gatekeeper.records.runs import Run
from gates.common.digests import digest

log = logging.getLogger(__name__)

PAUSES = (1, 2, 5, 15, 60, 300, 900)  # seconds between tries
FAREWELL_SECONDS = 5


class _Delivery(BaseModel):
    format: int = 1
    id: str
    hook: str  # a hash, since its URL is a secret
    body: str


class Notifier:
    def __init__(self, hooks: Sequence[Webhook], dashboard_url: str, outbox: Path) -> None:
        self._outbox = outbox
        self._hooks = hooks
        self._dashboard_url = dashboard_url
        self._deliveries: dict[str, asyncio.Task[None]] = {}
        self.failures = 0

    def resume(self) -> None:
        """Starts again on what the last controller had not delivered."""
        numbers = {_identity(hook): number for number, hook in enumerate(self._hooks)}
        for path in sorted(self._outbox.glob("*.json"), key=lambda each: each.stat().st_mtime):
            try:
                delivery = _Delivery.model_validate_json(path.read_bytes())
                self._start(numbers[delivery.hook], delivery)
            except (ValueError, LookupError):
                log.warning("%s is damaged, or its webhook has left the config; dropped", path)
                path.unlink()

    def announce(self, lane: str, run: Run | None, degraded: str | None) -> None:
        """Tells of a run's end, or of a recovery's, which has no run. `degraded` says why it is."""
        url = self._dashboard_url + (f"/runs/{run.id}" if run else "/")
        facts = {"lane": lane, "url": url, "run": run.model_dump(mode="json") if run else None}
        subject = run.id if run else secrets.token_hex(8)
        if degraded and (run is None or run.outcome == "degraded"):
            text = f"{lane} is DEGRADED. {degraded}"
            self._send(subject, {"event": "degraded", "text": text, **facts})
        if run:
            self._send(subject, {"event": "verdict", "text": _verdict_text(lane, run), **facts})

    def announce_incident(self, incident: Incident) -> None:
        """Tells of its start, of a turn for the worse, or of its end."""
        message = {
            "event": "incident",
            "text": incident.sentence,
            "lane": incident.lane,
            "url": f"{self._dashboard_url}/lanes/{incident.lane}",
            "run": None,
            "incident": incident.model_dump(mode="json"),
        }
        self._send(f"{incident.id} {'ended' if incident.ended_at else incident.kind}", message)

    async def close(self) -> None:
        if self._deliveries:
            await asyncio.wait(self._deliveries.values(), timeout=FAREWELL_SECONDS)

    def _send(self, subject: str, message: dict[str, Any]) -> None:
        """The same subject may be told again after a crash, and then has the same id."""
        for number, hook in enumerate(self._hooks):
            if message["event"] in hook.events:
                delivery = _Delivery(
                    id=digest([subject, message["event"], _identity(hook)])[:16],
                    hook=_identity(hook),
                    body=json.dumps(_slack(message) if hook.format == "slack" else message),
                )
                with suppress(OSError):  # it is sent all the same
                    private_folder(self._outbox)
                    write_durably(self._file(delivery), delivery.model_dump_json())
                self._start(number, delivery)

    def _start(self, number: int, delivery: _Delivery) -> None:
        if delivery.id not in self._deliveries:
            self._deliveries[delivery.id] = asyncio.create_task(self._see_through(number, delivery))

    async def _see_through(self, number: int, delivery: _Delivery) -> None:
        if not await self._deliver(number, delivery):
            self.failures += 1
        del self._deliveries[delivery.id]
        with suppress(OSError):
            self._file(delivery).unlink()

    def _file(self, delivery: _Delivery) -> Path:
        return self._outbox / f"{delivery.id}.json"

    async def _deliver(self, number: int, delivery: _Delivery) -> bool:
        hook, body = self._hooks[number], delivery.body.encode()
        headers = {"Content-Type": "application/json", "X-Gatekeeper-Delivery": delivery.id}
        # Loading the certificates takes long enough to disturb a gate that is timing tokens.
        async with await asyncio.to_thread(httpx.AsyncClient, timeout=10) as http:
            for pause in (0, *PAUSES):
                await asyncio.sleep(pause)
                try:
                    signed = headers | _signature(hook.secret, body)
                    response = await http.post(hook.url, content=body, headers=signed)
                    if response.is_success:
                        return True
                    cause = f"HTTP {response.status_code}"
                except httpx.HTTPError as error:
                    cause = type(error).__name__  # its text may quote the URL, which is a secret
                log.warning("webhooks[%d] was not delivered: %s", number, cause)
        return False


def _verdict_text(lane: str, run: Run) -> str:
    if run.kind == "rollback" and run.actor == "watch":
        is_done = run.outcome == "promoted"
        news = f"was ROLLED BACK to {run.title}" if is_done else "could NOT be rolled back"
        return f"{lane} {news}. {run.reason}"
    text = f"{lane}: {run.kind} of {run.title} ended as {run.verdict}. {run.reason}"
    return f"{text} {run.override_sentence}" if run.override else text


def _identity(hook: Webhook) -> str:
    return digest([hook.url, hook.format])


def _signature(secret: str | None, body: bytes) -> dict[str, str]:
    if not secret:
        return {}
    at = str(int(time.time()))
    digest = hmac.new(secret.encode(), f"{at}.".encode() + body, "sha256").hexdigest()
    return {"X-Gatekeeper-Timestamp": at, "X-Gatekeeper-Signature": f"sha256={digest}"}


def _slack(message: dict[str, Any]) -> dict[str, Any]:
    """Formats it as plain text, so that a model's words can make no mention and no link."""
    blocks = [
        {"type": "section", "text": {"type": "plain_text", "text": message["text"][:3000]}},
        {"type": "section", "text": {"type": "mrkdwn", "text": f"<{message['url']}|Open>"}},
    ]
    return {"text": html.escape(message["text"], quote=False), "mrkdwn": False, "blocks": blocks}
