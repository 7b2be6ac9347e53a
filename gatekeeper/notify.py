"""Webhooks. Each delivery is a task of its own, so none can hold up a lane."""

import asyncio
import hmac
import html
import json
import logging
import secrets
import time
from collections.abc import Sequence
from typing import Any

import httpx

from gatekeeper.config.file import Webhook
from gatekeeper.runs import Run

log = logging.getLogger(__name__)

PAUSES = (1, 2, 5, 15, 60, 300, 900)  # seconds between tries
FAREWELL_SECONDS = 5


class Notifier:
    def __init__(self, hooks: Sequence[Webhook], dashboard_url: str) -> None:
        self._hooks = hooks
        self._dashboard_url = dashboard_url
        self._deliveries: set[asyncio.Task[None]] = set()
        self.failures = 0

    def announce(self, lane: str, run: Run | None, degraded: str | None) -> None:
        """Tells of a run's end, or of a recovery's, which has no run. `degraded` says why it is."""
        url = self._dashboard_url + (f"/runs/{run.id}" if run else "/")
        facts = {"lane": lane, "url": url, "run": run.model_dump(mode="json") if run else None}
        if run:
            text = f"{lane}: {run.kind} of {run.title} ended as {run.verdict}. {run.reason}"
            self._send({"event": "verdict", "text": text, **facts})
        if degraded and (run is None or run.outcome == "degraded"):
            text = f"{lane} is DEGRADED. {degraded}"
            self._send({"event": "degraded", "text": text, **facts})

    async def close(self) -> None:
        if self._deliveries:
            await asyncio.wait(self._deliveries, timeout=FAREWELL_SECONDS)

    def _send(self, message: dict[str, Any]) -> None:
        for number, hook in enumerate(self._hooks):
            if message["event"] in hook.events:
                task = asyncio.create_task(self._deliver(number, hook, message))
                self._deliveries.add(task)
                task.add_done_callback(self._deliveries.discard)

    async def _deliver(self, number: int, hook: Webhook, message: dict[str, Any]) -> None:
        body = json.dumps(_slack(message) if hook.format == "slack" else message).encode()
        headers = {
            "Content-Type": "application/json",
            "X-Gatekeeper-Delivery": secrets.token_hex(8),
        }
        # Loading the certificates takes long enough to disturb a gate that is timing tokens.
        async with await asyncio.to_thread(httpx.AsyncClient, timeout=10) as http:
            for pause in (0, *PAUSES):
                await asyncio.sleep(pause)
                try:
                    signed = headers | _signature(hook.secret, body)
                    response = await http.post(hook.url, content=body, headers=signed)
                    if response.is_success:
                        return
                    cause = f"HTTP {response.status_code}"
                except httpx.HTTPError as error:
                    cause = type(error).__name__  # its text may quote the URL, which is a secret
                log.warning("webhooks[%d] was not delivered: %s", number, cause)
        self.failures += 1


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
