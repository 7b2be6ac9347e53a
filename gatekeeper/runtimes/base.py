"""What the controller needs from whatever runs the engine."""

import asyncio
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from gatekeeper.recipes.recipe import Recipe
from gatekeeper.runtimes.aside import Ended, SideTask
from gates.harness import Containers

T = TypeVar("T")

MAX_LOG_BYTES = 256 * 1024
OOM_KILL = "an OOM kill"


class RuntimeFailure(Exception):
    """The runtime could not do what was asked. The message says why, and what to try."""


class RuntimeUnreachable(RuntimeFailure):
    """The runtime does not answer, but may well come back."""


class ClusterFault(RuntimeUnreachable):
    """The cluster answers, but keeps an engine from running or from being reached."""


class TooLargeToCopy(RuntimeFailure):
    """An engine has written more than would be kept if it were made anew."""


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
    may_be_kept: bool = True  # once retired. Compose would take it for its service
    pid: int | None = None  # of its first process, on the machine that runs it
    # The rest is known only on a cluster.
    replicas: dict[str, str] = field(default_factory=dict)  # the URL of each pod behind `url`
    is_mid_roll: bool = False  # a job has begun to give it the replicas, and has not finished
    replica_of: str | None = None  # the id of its engine, if this is one replica
    obstacle: Obstacle | None = None
    restarted_after: str | None = None  # OOM_KILL, or an exit code in words
    ready: bool = False  # by its own readiness probe
    unprobed: bool = False  # it has no such probe

    @property
    def seems_ready(self) -> bool:
        """Tells whether its silence may be the network's doing, as opposed to a hang."""
        return self.ready or (self.running and self.unprobed)

    @property
    def one_url(self) -> str:
        """Returns the URL of one replica, since a trial is one too and is compared with it."""
        return next(iter(self.replicas.values()), self.url)


@dataclass(frozen=True)
class Capabilities:
    """What sets one runtime apart from another. The controller knows no more of any."""

    local: bool = True  # its engines use this machine's files and GPUs
    exposed: bool = False  # other machines can reach its trials
    # For the reason of a run that someone disturbed. They complete "Someone else ...".
    replaced: str = "removed or replaced the baseline"
    stopped: str = "stopped the candidate"
    how_to_reach: str = "Check its log, the NetworkPolicies and the Service"
    how_to_move: str = "Move the engine there, and the lane will follow"  # to a new engine_url


class Replicas(ABC):
    """Changes one replica at a time, and leaves the others as they are until `release`."""

    @abstractmethod
    async def observe(self) -> list[Instance]:
        """Lists the replicas, each as an instance of its own, in the order in which they leave."""

    @abstractmethod
    async def require_changeable(self) -> None:
        """Raises if the calls below would be refused."""

    @abstractmethod
    async def take_out(self, replica_id: str) -> None:
        """Stops a replica and waits until it has stopped. Its place stays empty."""

    @abstractmethod
    async def has_empty_place(self) -> bool: ...

    @abstractmethod
    async def replace(
        self, leaving: str | None, engine_id: str | None, recipe: Recipe, run_id: str
    ) -> str:
        """Starts a replica of an engine in the place of `leaving`, or else in the empty place.

        Returns the engine's id. An engine that does not exist is made from the recipe.
        """

    @abstractmethod
    async def restart(self, replica_id: str) -> None:
        """Starts a replica of the same engine in its place."""

    @abstractmethod
    async def release(self) -> None:
        """Fills an empty place, and leaves the replicas to the runtime again."""

    @abstractmethod
    async def are_held(self) -> bool:
        """Tells whether a change has not been followed by `release`."""


class Runtime(ABC):
    """Starts and stops one lane's engines.

    Every call can be repeated safely, and one that changes something is never interrupted.
    """

    capabilities = Capabilities()
    engine_url: str  # of the engine in the lane's place
    replicas: Replicas | None = None  # where an engine can have several

    @abstractmethod
    async def observe(self) -> list[Instance]:
        """Lists whatever is in the lane's place, and the lane's trials and retired baselines."""

    @abstractmethod
    async def adopt(self) -> Instance:
        """Finds what the config says should serve. Called at start-up, with no run unfinished."""

    @abstractmethod
    async def prepare(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        """Fetches and pins, and refuses what cannot be tried. The lane is untouched."""

    @abstractmethod
    async def launch(self, recipe: Recipe, run_id: str) -> Instance:
        """Starts a trial, where no client can reach it."""

    @abstractmethod
    async def install(self, recipe: Recipe, run_id: str, rebuild: bool = False) -> Instance:
        """Starts a new engine in the lane's empty place. A rebuild has served there before."""

    @abstractmethod
    async def park(self, instance_id: str) -> None:
        """Stops it and waits until it has stopped. It keeps its place."""

    @abstractmethod
    async def retire(self, instance_id: str) -> None:
        """Takes it out of its place, and keeps it from ever starting by itself."""

    @abstractmethod
    async def resume(self, instance_id: str, recipe: Recipe) -> Instance:
        """Runs a parked or retired instance in the lane's place."""

    @abstractmethod
    async def discard(self, instance_id: str) -> None:
        """Stops it and removes it."""

    @abstractmethod
    async def logs(self, instance_id: str, start: bool = False, limit: int = MAX_LOG_BYTES) -> str:
        """Returns the last `limit` bytes of its log since it was last started, or the first."""

    # Only some runtimes have anything to do in the rest.

    async def pin(self, recipe: Recipe, refresh: bool = False) -> Recipe:
        """Fetches and pins its image, as `prepare` does, but asks nothing about the lane."""
        return recipe

    def moved(self, recipe: Recipe, host: str, port: int, in_place_of: int | None) -> Recipe:
        """Returns the recipe bound to host:port, without the old port."""
        return listening_on(recipe, host.strip("[]") or "0.0.0.0", port)

    async def save_retired(self, kept: Mapping[str, Recipe]) -> None:
        """Saves the files of those of these retired engines that may not be kept as they are."""
        return

    async def require_copyable(self, instance_id: str) -> None:
        """Raises TooLargeToCopy if a rebuild of the engine would lack files that it has written."""
        return

    async def was_started_by_hand(self, engine: Instance) -> bool:
        """Tells whether the engine's process is none that the instance's own command started."""
        return False

    async def is_being_stopped(self, instance_id: str) -> bool:
        """Tells whether someone has asked it to stop, though it may still run."""
        return False

    async def guard(self, recipe: Recipe | None) -> None:
        """Keeps clean-up tools from deleting what a stopped baseline needs. None ends that."""
        return

    async def warnings(self, serving: Recipe) -> list[str]:
        """Describes what could undo the lane's present state."""
        return []

    def containers_beside(self, engine: Instance) -> Containers | None:
        """Returns a way to run a harness on the engine's network, if there is one."""
        return None

    async def run_aside(self, recipe: Recipe, task: SideTask) -> Ended:
        """Runs a task until it is over or cancelled. Nothing of it outlives this process."""
        raise RuntimeFailure("This runtime runs nothing beside the engine.")

    async def remove_harnesses(self) -> None:
        """Removes the containers of harnesses and jobs that a killed controller has left."""
        return

    async def point_tag(self, serving: Recipe, loser: Recipe) -> bool:
        """Makes the tag of what serves mean its image, and tells whether that moved the tag."""
        return False

    # A lane's spare is a runtime too, which has only trials. The rest is for those.

    def as_placed(self, recipe: Recipe) -> Recipe:
        """Returns a recipe as it would run here."""
        return recipe

    async def describe_cards(self, recipe: Recipe) -> list[str]:
        """Lists the cards of another machine, each as `UUID, name`, as far as they can be read."""
        return []

    async def require_files(self, recipe: Recipe, files: list[Path]) -> None:
        """Raises unless an engine here would find these files as they are on this machine."""
        return

    async def other_user(self) -> str | None:
        """Names an engine that another controller is running here."""
        return None


def exit_reason(started: Instance, now: Instance | None) -> str | None:
    """Says what became of an engine, to complete "The engine ...". None if it runs as it did."""
    if now is None:
        return "was removed"
    if now.oom:
        return "was OOM-killed: the host or its container ran out of memory"
    if now.obstacle:
        return f"is held up by the cluster: {now.obstacle.text}"
    if now.replicas.keys() != started.replicas.keys():
        return "was scaled, or had a pod replaced"
    if not now.running:
        return "exited" if now.exit_code is None else f"exited with code {now.exit_code}"
    if now.boot != started.boot:
        return f"restarted after {now.restarted_after}" if now.restarted_after else "restarted"
    return None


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
