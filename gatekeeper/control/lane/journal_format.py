"""The journal's file format."""

from datetime import datetime
from itertools import pairwise
from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from gatekeeper.config.lane import SpareConfig
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.records.runs import Override, VerificationStep, now
from gatekeeper.runtimes.base import Instance

FORMAT = 2


class EngineRecord(BaseModel):
    """An engine that has, had or is about to get the lane."""

    id: str | None = None
    name: str
    recipe: Recipe
    since: datetime = Field(default_factory=now)
    boot_seconds: float | None = None
    files: dict[str, str] = {}  # fingerprints, from when it was tested
    inherited: list[str] = []  # codes of faults that it had on many probes, as the baseline did
    # The least share of the baseline's speed that its canary measured, if that is under 1.
    speed: float = Field(1, exclude_if=lambda speed: speed == 1)
    run: str | None = Field(None, exclude_if=lambda run: run is None)  # that promoted it
    override: Override | None = Field(None, exclude_if=lambda override: override is None)

    def running_as(self, instance: Instance) -> Self:
        """Returns itself as that instance runs it."""
        recipe = instance.recipe
        # It keeps its hash, even if its image's record is lost or its flags have another order.
        is_reordered = self.recipe.sha256 != recipe.sha256 and self.recipe.is_same_engine(recipe)
        if instance.id == self.id or is_reordered:
            recipe = self.recipe.with_live_settings(instance.recipe)
        return self.model_copy(update={"id": instance.id, "recipe": recipe})


class Intent(BaseModel):
    """Exists from just before the router closes until it is open again."""

    run: str
    offline_since: datetime = Field(default_factory=now)
    # The router stays open, and the replicas are changed one at a time.
    rolls: bool = Field(False, exclude_if=lambda rolls: not rolls)
    armed: bool = False  # engines may have been stopped or started
    stopping: str | None = None  # a stop was asked for, and may still be under way
    returning: str | None = None  # the earlier baseline that a rollback starts
    promoted: bool = False
    # Of the baseline's weights, if it names only a branch.
    revision: str | None = Field(None, exclude_if=lambda revision: revision is None)
    adapters: list[str] = Field([], exclude_if=lambda names: not names)  # that the baseline served


class Degraded(BaseModel):
    reason: str
    served: bool  # it generates, so the router is open


class Traffic(BaseModel):
    """What a router had counted for the old baseline: requests served, and failed."""

    outcomes: dict[str, tuple[int, int]] = {}  # by path and client
    shapes: dict[str, tuple[int, int]] = {}  # by path and shape
    # The sampled replies, by their fault codes. The clean ones are under "".
    replies: dict[str, int] = Field({}, exclude_if=lambda replies: not replies)

    @classmethod
    def counted_by(cls, router: BaseModel | None) -> Self:
        return cls(**router.model_dump(include={*cls.model_fields})) if router else cls()


class Watched(BaseModel):
    run: str | None  # the one that promoted it. Without one it is never rolled back
    sha256: str
    until: datetime
    tried: bool = False  # a rollback was asked for; if it never begins, one more is forced
    before: Traffic = Traffic()


class SpareInUse(BaseModel):
    """A spare on which an engine may run. The config may name another by now."""

    config: SpareConfig
    serves: bool = False  # the router may have been told to use that engine


class LaneRecord(BaseModel):
    format: int = FORMAT
    baseline: EngineRecord | None = None
    history: list[EngineRecord] = []  # earlier baselines, the latest last
    # The recipes that rollbacks have taken off the lane, which the operator's files may still have.
    undone: list[Recipe] = Field([], exclude_if=lambda undone: not undone)
    intent: Intent | None = None
    degraded: Degraded | None = None
    verification: list[VerificationStep] = []
    changed_at: datetime | None = None
    watched: Watched | None = None
    rolled_back_at: datetime | None = None
    engine_url: str | None = None  # where the baseline was last known to be
    # The address, as Docker had it, on whose port `init --keep-port` has put the router.
    found_on: str | None = Field(None, exclude_if=lambda host: host is None)
    left: bool = Field(False, exclude_if=lambda left: not left)  # its engine has the router's port
    # With `intent`, which stands for the lane's own place, these are the slots in use.
    spares: list[SpareInUse] = []

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        """Reads format 1, which had room for one spare."""
        if not isinstance(stored, dict) or stored.get("format") != 1:
            return stored
        spare = {"config": stored.get("on_spare"), "serves": True}
        return stored | {"format": FORMAT, "spares": [] if spare["config"] is None else [spare]}

    @property
    def has_serving_spare(self) -> bool:
        return any(each.serves for each in self.spares)

    def use_of(self, spare: SpareConfig) -> SpareInUse | None:
        """Finds a spare by its host, since all the cards of one machine have one runtime."""
        return next((each for each in self.spares if each.config.host == spare.host), None)

    @property
    def replaced(self) -> list[Recipe]:
        """Returns the recipes that runs have replaced since the operator's own last change."""
        recipes = list(self.undone)
        for later, earlier in pairwise([self.baseline, *reversed(self.history)]):
            if not (later and later.run and earlier):
                break
            recipes.append(earlier.recipe)
        return recipes
