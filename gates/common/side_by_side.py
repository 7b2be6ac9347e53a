"""Runs several jobs at once, and yields their results in the jobs' own order."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class ConcurrencyLimit:
    """Lets so many jobs run at once. Those of one `SideBySide` all come before the next one's."""

    def __init__(self, number: int) -> None:
        self.free = asyncio.Semaphore(number)
        self.line = asyncio.Lock()


class SideBySide(Generic[T]):
    """Begins at once, and works ahead of its reader.

    The order of the results does not depend on how long each took, so a reader that stops early has
    a fair sample.
    """

    def __init__(self, jobs: Iterable[Coroutine[Any, Any, T]], limit: ConcurrencyLimit) -> None:
        self._started: asyncio.Queue[asyncio.Task[T] | None] = asyncio.Queue()
        self._unread: set[asyncio.Task[T]] = set()
        self._starting = asyncio.create_task(self._start_each(jobs, limit))
        self._starting.add_done_callback(lambda _: self._started.put_nowait(None))

    async def items(self) -> AsyncGenerator[T, None]:
        try:
            while job := await self._started.get():
                result = await job
                self._unread.remove(job)
                yield result
            await self._starting  # raises if the jobs could not be listed
        finally:
            await self.aclose()

    async def aclose(self) -> None:
        for task in (tasks := [self._starting, *self._unread]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _start_each(
        self, jobs: Iterable[Coroutine[Any, Any, T]], limit: ConcurrencyLimit
    ) -> None:
        async with limit.line:
            for job in jobs:
                try:
                    await limit.free.acquire()
                except asyncio.CancelledError:
                    job.close()
                    raise
                self._unread.add(task := asyncio.create_task(job))
                task.add_done_callback(lambda _: limit.free.release())
                self._started.put_nowait(task)
