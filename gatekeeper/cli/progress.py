"""Shows that a slow command is getting on: in place on a terminal, and line by line in a log."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Console

from gatekeeper.cli.options import err
from gatekeeper.reports.terminal import clock, text
from gates.common.progress import Progress

REDRAW_SECONDS = 0.25
FIRST_LINE_SECONDS = 3
LINE_SECONDS = 15


@asynccontextmanager
async def showing(progress: Progress, console: Console = err) -> AsyncIterator[None]:
    """`console` is where the command prints meanwhile."""
    ticker = asyncio.create_task(
        _redraw(progress, console) if console.is_terminal else _log(progress)
    )
    try:
        yield
    finally:
        ticker.cancel()
        await asyncio.wait([ticker])


async def _redraw(progress: Progress, console: Console) -> None:
    with console.status("starting") as spinner:
        while True:
            spinner.update(text(progress.line))
            await asyncio.sleep(REDRAW_SECONDS)


async def _log(progress: Progress) -> None:
    started = time.monotonic()
    await asyncio.sleep(FIRST_LINE_SECONDS)
    while True:
        err.print(text(f"{clock(time.monotonic() - started)} {progress.line}", "dim"))
        await asyncio.sleep(LINE_SECONDS)
