"""The router's process. `gatekeeper router` and `gatekeeper serve` fill in its arguments."""

import argparse
import asyncio
import os
import resource
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import uvloop

from gatekeeper.disk import private_folder, read_or_make_token, try_lock, write_durably
from gatekeeper.router import (
    ADDRESS_FILE,
    CAPTURE_FOLDER,
    MEMORY_FILE,
    STATE_FILE,
    TOKEN_FILE,
    TOKEN_VARIABLE,
)
from gatekeeper.router.admission import Admission
from gatekeeper.router.control import Control
from gatekeeper.router.fallback.memory import Memory
from gatekeeper.router.fallback.stand_in import StandIn
from gatekeeper.router.http.client import ClientConnection
from gatekeeper.router.sampling import Sampler
from gatekeeper.router.status import own_page

GRACE_SECONDS = 60


async def serve(
    lane: str, listen: str, engine_url: str, hold: float, folder: Path, control_port: int
) -> None:
    loop = asyncio.get_running_loop()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    token = (os.environ.get(TOKEN_VARIABLE) or read_or_make_token(folder / TOKEN_FILE)).encode()
    stand_in = StandIn(Memory(folder / MEMORY_FILE, token))
    admission = Admission(lane, engine_url, hold, Sampler(folder / CAPTURE_FOLDER), stand_in)
    control = Control(admission, folder / STATE_FILE, token, listen)
    host, _, port = listen.rpartition(":")
    new_connection = partial(ClientConnection, admission, token, partial(own_page, admission))
    traffic = await loop.create_server(new_connection, host.strip("[]"), int(port), backlog=4096)
    control_host = host.strip("[]") if control_port else "127.0.0.1"
    commands = await asyncio.start_server(control.serve, control_host, control_port)
    write_durably(folder / ADDRESS_FILE, f"127.0.0.1:{commands.sockets[0].getsockname()[1]}")
    print(f"router: {listen} -> {engine_url}", flush=True)
    await stop.wait()
    traffic.close()
    deadline = loop.time() + GRACE_SECONDS
    while (admission.in_flight or stand_in.busy) and loop.time() < deadline:
        await asyncio.sleep(0.05)


def main() -> None:
    parser = argparse.ArgumentParser(prog="gatekeeper router")
    parser.add_argument("--lane", required=True)
    parser.add_argument("--listen", required=True)
    parser.add_argument("--engine-url", required=True)
    parser.add_argument("--hold", type=float, required=True)
    parser.add_argument("--folder", type=Path, required=True)
    parser.add_argument("--control-port", type=int, default=0)
    options = parser.parse_args()
    if not (lock := try_lock(private_folder(options.folder) / "lock")):
        print("This lane's router is already running.", file=sys.stderr)
        sys.exit(2)
    with suppress(ValueError, OSError):  # each held request keeps a socket open
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        with lock:
            uvloop.run(serve(**vars(options)))
    except OSError as error:
        cause = error.strerror or error
        print(f"The router cannot listen on {options.listen}: {cause}.", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
