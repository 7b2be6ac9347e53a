"""Runs several series of requests at once, and yields what they would have yielded in turn."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from contextlib import aclosing
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Seats:
    """Lets so many series run at once. Those of one `SideBySide` all come before the next one's."""

    def __init__(self, number: int) -> None:
        self.free = asyncio.Semaphore(number)
        self.line = asyncio.Lock()


class SideBySide(Generic[T]):
    """Begins at once, and works ahead of its reader.

    The order of the items does not depend on how long each took, so a reader that stops early has
    a fair sample.
    """

    def __init__(self, series: Iterable[AsyncGenerator[T, None]], seats: Seats) -> None:
        self._started: asyncio.Queue[asyncio.Queue[T | Exception | None] | None] = asyncio.Queue()
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._start_each(series, seats)).add_done_callback(self._end)

    async def items(self) -> AsyncGenerator[T, None]:
        try:
            while output := await self._started.get():
                while (item := await output.get()) is not None:
                    if isinstance(item, Exception):
                        raise item
                    yield item
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _start_each(self, series: Iterable[AsyncGenerator[T, None]], seats: Seats) -> None:
        async with seats.line:
            for each in series:
                await seats.free.acquire()
                output: asyncio.Queue[T | Exception | None] = asyncio.Queue()
                self._started.put_nowait(output)
                self._spawn(self._run(each, output)).add_done_callback(
                    lambda _: seats.free.release()
                )

    def _end(self, starting: "asyncio.Task[None]") -> None:
        if not starting.cancelled() and isinstance(error := starting.exception(), Exception):
            output: asyncio.Queue[T | Exception | None] = asyncio.Queue()
            output.put_nowait(error)
            self._started.put_nowait(output)
        self._started.put_nowait(None)

    async def _run(
        self, series: AsyncGenerator[T, None], output: "asyncio.Queue[T | Exception | None]"
    ) -> None:
        try:
            async with aclosing(series):
                async for item in series:
                    output.put_nowait(item)
        except Exception as error:
            output.put_nowait(error)
        output.put_nowait(None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task
