"""One candidate's way through a canary."""

from collections.abc import Collection
from dataclasses import dataclass, field

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.run.recorder import Recorder
from gatekeeper.recipes.recipe import Recipe
from gates.hooks import Hook
from gates.judging import GateRun


@dataclass(eq=False)
class Attempt:
    """A candidate that has passed its preflight."""

    record: Recorder
    candidate: EngineRecord
    compared: Recipe  # the candidate's, without a pin that only names the cached revision
    system_prompt: str | None
    hook: Hook | None
    rehearsed: Collection[str]
    gates: list[GateRun] = field(default_factory=list)
    is_second_start: bool = False

    @property
    def is_decided(self) -> bool:
        return self.record.run.verdict is not None

    def mitigation_key(self, run: GateRun) -> object:
        """Returns what helps the candidate in a gate. Only attempts with the same are pooled."""
        if self.hook and run.gate.uses_hook:
            return [self.system_prompt, self.hook.sha256]
        return self.system_prompt
