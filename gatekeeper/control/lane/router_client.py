"""The controller's side of a lane's router: finds it, starts it, and commands it."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import httpx

from gatekeeper.config.lane import LaneConfig
from gatekeeper.control.errors import RouterFailure
from gatekeeper.disk import private_folder, read_or_make_token
from gatekeeper.router import ADDRESS_FILE, PROBE_HEADER, TOKEN_FILE, TOKEN_VARIABLE
from gatekeeper.runs import RouterView
from gates.client.endpoint import http_client

START_SECONDS = 15


class RouterState(RouterView):
    number: int
    listen: str
    pid: int
    checked: int = 0  # sampled replies, since the router started
    faults: dict[str, int] = {}  # replies, by their sorted fault codes, joined with commas
    known_keys: int = 0  # that it has seen the engine accept; only these reach the fallback


def router_command(lane: str, config: LaneConfig, folder: Path) -> list[str]:
    command = [sys.executable, "-m", "gatekeeper.router"]
    command += ["--listen", config.router.listen, "--engine-url", config.engine_url]
    command += ["--lane", lane, "--hold", str(config.router.hold), "--folder", str(folder)]
    if config.router.control:
        command += ["--control-port", config.router.control.rpartition(":")[2]]
    return command


class RouterClient:
    def __init__(self, lane: str, config: LaneConfig, folder: Path) -> None:
        self.url = config.router.url
        self._lane = lane
        self._config = config
        self._folder = private_folder(folder)
        token = os.environ.get(TOKEN_VARIABLE) or read_or_make_token(folder / TOKEN_FILE)
        self.probe_headers = {PROBE_HEADER: token}
        self._http = http_client("", {"Authorization": f"Bearer {token}"})
        self._turn, self._starting = asyncio.Lock(), asyncio.Lock()

    async def state(self) -> RouterState | None:
        """Reads the router's state, or returns None while it does not answer."""
        try:
            return RouterState.model_validate((await self._request("GET")).json())
        except (OSError, httpx.HTTPError, ValueError):
            return None

    async def ensure(self) -> RouterState:
        """Starts the router if none answers, or waits for whatever is meant to start it."""
        async with self._starting:
            return await self._ensure()

    async def _ensure(self) -> RouterState:
        deadline, process = time.monotonic() + START_SECONDS, None
        while not (state := await self.state()):
            if process and process.poll() is not None:
                said = (self._folder / "log").read_text(errors="replace").strip().splitlines()
                cause = said[-1] if said else "The router exited."
                raise RouterFailure(f"{cause} Free that address, or change router.listen.")
            if time.monotonic() > deadline:
                raise RouterFailure("The router does not answer. Start it: gatekeeper router")
            if self._config.router.autostart and not (process or self._config.router.control):
                process = self._spawn()
            await asyncio.sleep(0.02)
        return state

    async def command(self, **switches: bool) -> None:
        async with self._turn:
            settings = self._config.router.model_dump(
                include={"hold", "sample", "capture", "fallback"}
            )
            settings.update(engine_url=self._config.engine_url, fallback=settings["fallback"] or {})
            body = {"number": (await self.ensure()).number + 1, **settings, **switches}
            try:
                response = await self._request("PUT", body)
            except (OSError, httpx.HTTPError) as error:
                raise RouterFailure(f"The router dropped a command ({error!r}).") from None
            if response.is_error:
                raise RouterFailure(response.json()["error"]["message"])

    async def close(self) -> None:
        """Lets go of the router, which keeps running."""
        await self._http.aclose()

    async def _request(self, method: str, body: dict[str, Any] | None = None) -> httpx.Response:
        address = self._config.router.control or (self._folder / ADDRESS_FILE).read_text()
        return await self._http.request(method, f"http://{address}/", json=body, timeout=5)

    def _spawn(self) -> "subprocess.Popen[bytes]":
        try:
            with (self._folder / "log").open("wb") as log:
                process = subprocess.Popen(
                    router_command(self._lane, self._config, self._folder),
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        except OSError as error:
            raise RouterFailure(f"The router cannot be started: {error}.") from None
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
        return process
