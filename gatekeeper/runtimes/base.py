"""What the controller needs from whatever runs the engine."""

import asyncio
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeVar

from gatekeeper.recipes.recipe import Recipe

T = TypeVar("T")

MAX_LOG_BYTES = 256 * 1024
OOM_KILL = "an OOM kill"


class RuntimeFailure(Exception):
    """The runtime could not do what was asked. The message says why, and what to try."""


class RuntimeUnreachable(RuntimeFailure):
    """It may well come back."""


class Obstacle(NamedTuple):
    """Why a cluster is not running an engine. It says nothing about the model."""

    text: str
    fault: bool  # as opposed to a step that takes its time


@dataclass(frozen=True)
class Instance:
    id: str
    role: Literal["lane", "trial", "retired"]
    url: str
    recipe: Recipe
    running: bool
    boot: float  # when it last started
    made_by: str | None = None  # the run that created it
    exit_code: int | None = None
    oom: bool = False
    restarts: int = 0  # after deaths of its own, since it was last started on purpose
    stopped_by_request: bool = False  # someone asked it to stop, as opposed to its dying
    disposable: bool = False  # stopping it would delete it
    pid: int | None = None  # of its first process, on the machine that runs it
    # The rest is known only on a cluster.
    replicas: dict[str, str] = field(default_factory=dict)  # the URL of each pod behind `url`
    obstacle: Obstacle | None = None
    restarted_after: str | None = None  # OOM_KILL, or an exit code in words
    ready: bool = False  # by its own readiness probe

    @property
    def one_url(self) -> str:
        """A trial is one pod, so it is compared with one."""
        return next(iter(self.replicas.values()), self.url)


class Runtime(Protocol):
    """Every call can be repeated safely, and one that changes something is never interrupted."""

    async def observe(self) -> list[Instance]:
        """Whatever is in the lane's place, and the lane's trials and retired baselines."""

    async def adopt(self) -> Instance:
        """What the config says should serve. Called at start-up, when no run is unfinished."""

    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        """Fetch and pin, and refuse what cannot be tried. The lane is untouched."""

    async def guard(self, recipe: Recipe | None) -> None:
        """Keep clean-up tools from deleting what a stopped baseline needs. None ends that."""

    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        """Start a trial, where no client can reach it."""

    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        """Start a new engine in the lane's empty place. A rebuild has served there before."""

    async def park(self, instance_id: str) -> None:
        """Stop it and wait until it has stopped. It keeps its place."""

    async def retire(self, instance_id: str) -> None:
        """Give up its place, and never let it start by itself."""

    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        """Run a parked or retired instance in the lane's place."""

    async def discard(self, instance_id: str) -> None: ...

    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        """The last `limit` bytes of its log since it was last started, or the first."""

    async def warnings(self, serving: Recipe) -> list[str]:
        """What could undo the lane's present state."""


async def uninterrupted(work: Callable[[], T]) -> T:
    """Runs `work` in a thread. A cancellation waits for it, so the caller knows where it stands."""
    task = asyncio.ensure_future(asyncio.to_thread(work))
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from task.exception()
    return task.result()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listening_on(recipe: Recipe, host: str, port: int) -> Recipe:
    args = recipe.args
    args.set("--host", [host])
    args.set("--port", [str(port)])
    return recipe.with_args(args)
