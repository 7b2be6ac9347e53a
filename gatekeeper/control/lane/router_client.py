"""The controller's side of a lane's router: finds it, starts it, replaces it and commands it."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Self

import httpx
from pydantic import BaseModel

from gatekeeper.common.disk import is_locked, private_folder, read_or_make_token, read_token
from gatekeeper.config.lane import LaneConfig
from gatekeeper.config.values import local_url
from gatekeeper.control.errors import RouterFailure
from gatekeeper.records.health import LiveReply
from gatekeeper.records.lanes import RouterView
from gatekeeper.router import (
    ADDRESS_FILE,
    ALREADY_RUNNING,
    LOG_FILE,
    PROBE_HEADER,
    TOKEN_FILE,
    TOKEN_VARIABLE,
)
from gatekeeper.router.release import code_digest
from gatekeeper.router.sockets import Owner
from gatekeeper.router.systemd import NOTIFY_VARIABLE
from gates.client.endpoint import http_client

START_SECONDS = 15
POLL_SECONDS = 0.02
MAX_LOG_BYTES = 2**20  # beyond which a start empties the log


Counts = dict[str, tuple[int, int]]  # requests that were served, and that failed


class RouterState(RouterView):
    number: int
    listen: str
    pid: int
    lane: str
    owner: Owner
    code: str
    engine_url: str = ""
    checked: int = 0  # sampled replies, since the router started
    faults: dict[str, int] = {}  # replies, by their sorted fault codes, joined with commas
    known_keys: int = 0  # that it has seen the engine accept; only these reach the fallback
    error_replies: int = 0  # among the faults, those that were an error status
    replies: dict[str, int] = {}  # since the last promotion, as `faults`; "" for the clean ones
    outcomes: Counts = {}  # by path and client
    shapes: Counts = {}  # by path and shape of request; those that were served are only a sample
    stopping: bool = False
    replicas: list[str] = []  # that a job has offered, and that answer
    at_other_replicas: int = 0
    at_spare: int = 0
    spare_answers: bool | None = None  # None while it knows of no spare
    spare_lost_at: float | None = None
    started: float = 0
    begun: dict[str, int] = {}  # all requests, by the work that they give the engine
    ended: dict[str, int] = {}


class RouterTraffic(BaseModel):
    started: float
    clients: dict[str, tuple[int, int]]  # requests and server errors, since the last promotion
    timed: int
    replies: list[LiveReply]


def router_command(
    lane: str, config: LaneConfig, folder: Path, engine_url: str | None = None
) -> list[str]:
    settings = config.router
    command = [sys.executable, "-m", "gatekeeper.router", "--lane", lane, "--folder", str(folder)]
    command += ["--listen", settings.listen, "--engine-url", engine_url or config.engine_url]
    command += ["--hold", str(settings.hold_seconds)]
    command += ["--idle-timeout", str(settings.idle_timeout)]
    if settings.control:
        command += ["--control-port", settings.control.rpartition(":")[2]]
    return command


class RouterClient:
    def __init__(self, lane: str, config: LaneConfig, folder: Path) -> None:
        self.url = config.router.url
        self.engine_url = config.engine_url  # where it is told to send traffic
        self._lane = lane
        self._config = config
        self._folder = private_folder(folder)
        self._last_token = os.environ.get(TOKEN_VARIABLE) or read_or_make_token(folder / TOKEN_FILE)
        self._http = http_client("", {})
        self._turn, self._starting = asyncio.Lock(), asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def probe_headers(self) -> dict[str, str]:
        return {PROBE_HEADER: self._token()}

    @property
    def may_start(self) -> bool:
        return self._config.router.autostart and not self._config.router.control

    def is_outdated(self, state: RouterState) -> bool:
        """Tells whether it runs other code, or with a setting that no command can change."""
        if self._config.router.control:  # it was installed and configured elsewhere
            return False
        wanted = (code_digest(), self._config.router.listen, self._lane)
        return (state.code, state.listen, state.lane) != wanted

    def is_silent(self, state: RouterState | None) -> bool:
        """Tells whether a router that gave no state may be running all the same."""
        return not state and bool(self._config.router.control or is_locked(self._folder / "lock"))

    async def state(self) -> RouterState | None:
        """Reads the router's state, or returns None while it does not answer."""
        try:
            return RouterState.model_validate((await self._request("GET")).json())
        except (OSError, httpx.HTTPError, httpx.InvalidURL, ValueError):
            return None

    async def traffic(self, after: int) -> RouterTraffic | None:
        """Reads its clients' counts, and the replies since so many had been timed."""
        try:
            response = await self._request("GET", path=f"/traffic?after={after}")
            return RouterTraffic.model_validate_json(response.content)
        except (OSError, httpx.HTTPError, httpx.InvalidURL, ValueError):
            return None

    async def is_listening(self) -> bool:
        """Tells whether a router takes new connections. One that is stopping may not."""
        with suppress(httpx.HTTPError):
            if state := await self.state():
                return (
                    await self._http.get(f"{local_url(state.listen)}/_gatekeeper/health")
                ).is_success
        return False

    async def ensure(self) -> RouterState:
        """Starts a router if none answers or it is stopping, or waits for whatever is meant to."""
        async with self._starting:
            deadline, started = time.monotonic() + START_SECONDS, None
            while not (state := await self.state()) or (state.stopping and self.may_start):
                # One that does run, but cannot be found, will mend its files within a second.
                if started and started.poll() not in (None, ALREADY_RUNNING):
                    raise RouterFailure(self._startup_error())
                if time.monotonic() > deadline and started and started.returncode:
                    raise RouterFailure(self._startup_error())
                if time.monotonic() > deadline:
                    raise RouterFailure("The router does not answer. Start it: gatekeeper router")
                if self.may_start and not started:
                    started = self._spawn("background")
                await asyncio.sleep(POLL_SECONDS)
            return state

    async def replace(
        self, which: Literal["background", "any"], owner: Owner = "background"
    ) -> RouterState:
        """Starts a router that takes over from the running one, which serves on if this fails."""
        async with self._starting:
            before = await self.state()
            started = self._spawn(owner, "--replace", which)
            deadline = time.monotonic() + START_SECONDS
            while not (state := await self.state()) or (before and state.pid == before.pid):
                if started.poll() is not None or time.monotonic() > deadline:
                    raise RouterFailure(self._startup_error())
                await asyncio.sleep(POLL_SECONDS)
            return state

    async def command(self, **switches: object) -> None:
        """Sets these switches, and all that the config says."""
        async with self._turn:
            config = self._config.router
            settings = config.model_dump(include={"idle_timeout", "sample", "capture", "fallback"})
            settings.update(engine_url=self.engine_url, hold=config.hold_seconds)
            settings["fallback"] = settings["fallback"] or {}
            body = {"number": (await self.ensure()).number + 1, **settings, **switches}
            try:
                response = await self._request("PUT", body)
            except (OSError, httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
                raise RouterFailure(f"The router dropped a command ({error!r}).") from None
            if response.is_error:
                raise RouterFailure(response.json()["error"]["message"])

    async def stop(self) -> bool:
        """Stops a router on this machine, and tells whether one was running."""
        if self._config.router.control or not (state := await self.state()):
            return False
        with suppress(ProcessLookupError):
            os.kill(state.pid, signal.SIGINT)  # after SIGTERM it would wait for a successor
        while (now := await self.state()) and now.pid == state.pid:
            await asyncio.sleep(POLL_SECONDS)
        return True

    async def close(self) -> None:
        """Lets go of the router, which keeps running."""
        await self._http.aclose()

    def _token(self) -> str:
        """Reads the token each time, since a running router puts its own back in the file."""
        if not os.environ.get(TOKEN_VARIABLE):
            with suppress(OSError):
                self._last_token = read_token(self._folder / TOKEN_FILE) or self._last_token
        return self._last_token

    async def _request(
        self, method: str, body: dict[str, Any] | None = None, path: str = "/"
    ) -> httpx.Response:
        address = self._config.router.control or (self._folder / ADDRESS_FILE).read_text()
        if not re.fullmatch(r"[!-~]+:\d{1,5}", address):
            raise ValueError("its address file is damaged")
        return await self._http.request(
            method,
            f"http://{address}{path}",
            json=body,
            headers={"Authorization": f"Bearer {self._token()}"},
            timeout=5,
            follow_redirects=True,  # from a router that was replaced meanwhile
        )

    def _spawn(self, owner: Owner, *options: str) -> "subprocess.Popen[bytes]":
        command = router_command(self._lane, self._config, self._folder, self.engine_url)
        command += ["--owner", owner, *options]
        env = dict(os.environ)
        try:
            with (self._folder / LOG_FILE).open("ab") as log:
                if log.tell() > MAX_LOG_BYTES:
                    log.truncate(0)
                output = None  # systemd's journal
                if owner != "systemd":
                    output = log
                    env.pop(NOTIFY_VARIABLE, None)
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    start_new_session=True,
                )
        except OSError as error:
            raise RouterFailure(f"The router cannot be started: {error}.") from None
        threading.Thread(target=process.wait, daemon=True).start()  # leaves no zombie
        return process

    def _startup_error(self) -> str:
        said = (self._folder / LOG_FILE).read_text(errors="replace").strip().splitlines()
        if said and not said[-1].startswith("router: "):
            return said[-1]
        return "The new router did not start."
