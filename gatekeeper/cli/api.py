"""The CLI's client of the REST API."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from gatekeeper.cli.options import BAD_INPUT, DEGRADED, NO_VERDICT, Failure, read_config
from gatekeeper.common.disk import read_token
from gatekeeper.config.file import choose_lane
from gatekeeper.config.values import local_url
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import Event, Page, Run
from gates.common.errors import InputError
from gates.common.units import clip

RECONNECT_SECONDS = 120


class Api:
    def __init__(self, url: str, token: str) -> None:
        if not (token.isascii() and token.isprintable()):
            fix = "Copy it again, as one line of ASCII."
            raise InputError(f"GATEKEEPER_TOKEN holds characters that a token cannot have. {fix}")
        self.url = url.rstrip("/")
        self._http = httpx.Client(
            base_url=f"{self.url}/api/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=httpx.Timeout(None, connect=10),  # `recover` answers when the engine has booted
            trust_env=False,
        )

    @classmethod
    def connect(cls, config_file: Path) -> "Api":
        """Connects by GATEKEEPER_URL and GATEKEEPER_TOKEN, or else by the config file."""
        token = os.environ.get("GATEKEEPER_TOKEN", "").strip()
        if url := os.environ.get("GATEKEEPER_URL"):
            return cls(url, token)
        config = read_config(config_file)
        try:
            return cls(local_url(config.listen), token or _first_token(config.token_file))
        except OSError as error:
            fix = "Run this as the controller's user, or set GATEKEEPER_TOKEN"
            raise InputError(f"{config.token_file}: {error.strerror}. {fix}.") from None

    def get(self, *path: str, **query: Any) -> Any:
        return self.request("GET", *path, params={k: v for k, v in query.items() if v is not None})

    def post(self, *path: str, body: Any = None) -> Any:
        return self.request("POST", *path, json=body)

    def request(self, method: str, *path: str, **options: Any) -> Any:
        try:
            response = self._http.request(method, _join(path), **options)
            document: Any = response.json() if response.content else None
            if response.is_success:
                return document
            error = document["error"]
            code, message = error["code"], error["message"]
        except (httpx.HTTPError, httpx.InvalidURL) as failure:
            fix = "Start it with `gatekeeper serve`"
            raise Failure(
                f"No gatekeeper answers at {self.url} ({failure}). {fix}.", NO_VERDICT
            ) from None
        except (ValueError, LookupError, TypeError):
            said = f"HTTP {response.status_code} {clip(response.text)!r}"
            raise Failure(
                f"{self.url} did not answer like a gatekeeper: {said}", NO_VERDICT
            ) from None
        usual = BAD_INPUT if response.is_client_error else NO_VERDICT
        raise Failure(message, DEGRADED if code == "lane_degraded" else usual)

    def lanes(self) -> list[LaneView]:
        return Page[LaneView].model_validate(self.get("lanes")).items

    def choose_lane(self, wanted: str | None) -> str:
        return wanted or choose_lane(None, [lane.name for lane in self.lanes()])

    def run(self, run_id: str) -> Run:
        return Run.model_validate(self.get("runs", run_id))

    def follow(self, run_id: str, after: int = 0) -> Iterator[Event]:
        """Yields a run's events to its end, across a restart of the controller."""
        last, heard = after, time.monotonic()
        while time.monotonic() - heard < RECONNECT_SECONDS:
            path, headers = _join(("runs", run_id, "events")), {"Last-Event-ID": str(last)}
            with suppress(httpx.HTTPError, Failure):
                with self._http.stream("GET", path, headers=headers, timeout=30) as response:
                    for line in response.iter_lines():
                        heard = time.monotonic()
                        if line.startswith("data: "):
                            event = Event.model_validate_json(line[6:])
                            last = event.id
                            yield event
                if self.run(run_id).phase == "done":
                    return
            time.sleep(0.5)
        fix = f"Once it is back, run `gatekeeper show {run_id}`."
        raise Failure(
            f"The gatekeeper at {self.url} went away during run {run_id}. {fix}", NO_VERDICT
        )


def _first_token(path: Path) -> str:
    if not (token := read_token(path)) and path.exists():
        raise InputError(f"{path} is empty or damaged. Restart the controller to get a new token.")
    return token or ""


def _join(path: tuple[str, ...]) -> str:
    return "/".join(quote(part, safe="") for part in path)
