"""Samples that outlast their run: the baseline's, and those of earlier attempts at a candidate."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any, Self

from gatekeeper.control.lane.journal_format import EngineRecord
from gatekeeper.control.lane.lane import Lane
from gatekeeper.host.files import EngineFiles
from gatekeeper.host.fingerprint import fingerprint
from gatekeeper.host.gpus import hardware
from gatekeeper.records.runs import Run
from gates.common.digests import digest
from gates.gate import Gate
from gates.judging import GateRun
from gates.pace import Pace
from gates.results import Sample

MAX_BOOTS = 10
MAX_POOLED = 5000
POOL_SECONDS = 30 * 86400
EARLIER = ", in an earlier attempt"


@dataclass(frozen=True)
class SampleCache:
    """The samples that compare with those taken under one set of conditions."""

    lane: Lane
    conditions: str  # a digest of the baseline, its files, the client settings and the machine
    sandbox_image: str
    of_a_copy: bool = False  # on a spare, where a start of the baseline is all that fit can go by
    run: str | None = None  # that takes the new ones

    @classmethod
    async def open(cls, lane: Lane, sandbox_image: str, spare: list[str] | None = None) -> Self:
        """Opens it for the conditions as they are now, on the lane or on a spare's hardware."""
        recipe = lane.journal.baseline.recipe
        files = await asyncio.to_thread(fingerprint, EngineFiles(recipe, lane.home))
        machine = recipe.placement.node or hardware(await asyncio.to_thread(lane.read_gpus))
        conditions = digest([recipe.sha256, files, lane.config.client_settings, spare or machine])
        return cls(lane, conditions, sandbox_image, of_a_copy=bool(spare))

    async def pace(self) -> Pace | None:
        stored = await self.lane.store.recall(self._key("pace"))
        is_fresh = stored and abs(time.time() - stored["at"]) < self.lane.config.baseline_max_age
        return Pace.model_validate(stored["pace"]) if stored and is_fresh else None

    def keep_pace(self, pace: Pace) -> None:
        self.lane.store.remember(self._key("pace"), {"at": time.time(), "pace": pace.model_dump()})

    async def baseline(self, gate: Gate[Any], max_age: float | None) -> list[Sample] | None:
        """Returns the baseline's stored samples, or None unless some are fresh.

        A check gives no `max_age`. For an untimed gate it gets the first samples, from before the
        lane can have decayed. A canary gets no speeds, which hold only while the host is unchanged.
        """
        if not self._keeps(gate) or (gate.depends_on_host and max_age is not None):
            return None
        visits = await self._visits(gate)
        if not gate.timed:
            visits = visits[:1] if max_age is None else visits[-1:]
        fresh = [max_age is None or abs(time.time() - visit["at"]) < max_age for visit in visits]
        samples = [
            gate.sample.model_validate(sample | {"stale": not is_fresh})
            for visit, is_fresh in zip(visits, fresh, strict=True)
            for sample in visit["samples"]
        ]
        return samples if any(fresh) else None

    async def history(self, gate: Gate[Any]) -> list[Sample]:
        """Returns a timed gate's earlier samples, marked. They tell how much starts differ."""
        stored = (each for visit in await self._visits(gate) for each in visit["samples"])
        return [gate.sample.model_validate(sample | {"stale": True}) for sample in stored]

    async def keep_baseline(self, gate: Gate[Any], boot: float, samples: list[Sample]) -> None:
        if not self._keeps(gate):
            return
        key, earlier = self._baseline_key(gate), await self._visits(gate)
        kept = earlier if gate.timed else earlier[:1]
        visit = {"at": time.time(), "boot": boot, "samples": self.lane.redactor.samples(samples)}
        self.lane.store.remember(key, [*kept, visit | {"run": self.run}][-MAX_BOOTS:])

    async def add_to_baseline(self, gate: Gate[Any], samples: list[Sample]) -> None:
        """Adds to its latest samples, which grow no younger by that. The first stay as they are."""
        if visits := await self._visits(gate):
            added = [each | {"run": self.run} for each in self.lane.redactor.samples(samples)]
            latest = visits[-1] | {"samples": [*visits[-1]["samples"], *added]}
            self.lane.store.remember(self._baseline_key(gate), [visits[0], latest])

    async def deepen_baseline(self, gate: Gate[Any], boot: float, samples: list[Sample]) -> None:
        if gate.timed:
            await self.keep_baseline(gate, boot, samples)
        elif self._keeps(gate):
            await self.add_to_baseline(gate, samples)

    async def attempts(
        self, gate: Gate[Any], candidate: EngineRecord, mitigation_key: object
    ) -> list[Sample]:
        """Returns the samples of earlier attempts at this very candidate."""
        stored = await self.lane.store.recall(self._pool_key(gate, candidate, mitigation_key))
        if not stored or abs(time.time() - stored["at"]) > POOL_SECONDS:
            return []
        if not self.lane.files_of(candidate.recipe):  # they may have been mended, unseen
            return []
        voided = await _voided(self.lane)
        spoiled: set[str | None] = set(voided)
        if candidate.recipe.sha256 in voided.values():
            spoiled.add(None)  # 0.1.0 did not note which run took a sample
        samples = [gate.sample.model_validate(sample) for sample in stored["samples"]]
        samples = [sample for sample in samples if sample.run not in spoiled]
        for sample in samples:
            for finding in sample.findings:
                finding.message = finding.message.removesuffix(EARLIER) + EARLIER
        return samples

    def keep_attempt(self, run: GateRun, candidate: EngineRecord, mitigation_key: object) -> None:
        """Pools a candidate's samples, unless it had errors, which may be the machine's fault."""
        gate, samples = run.gate, run.candidate
        errors = any(sample.had_server_error for sample in samples)
        sound = [sample for sample in samples if sample.is_worth_pooling][-MAX_POOLED:]
        if sound and gate.compares and gate.reusable and not errors:
            pool = {"at": time.time(), "samples": self.lane.redactor.samples(sound)}
            self.lane.store.remember(self._pool_key(gate, candidate, mitigation_key), pool)

    async def _visits(self, gate: Gate[Any]) -> list[dict[str, Any]]:
        visits, voided = (
            await self.lane.store.recall(self._baseline_key(gate)),
            await _voided(self.lane),
        )
        return [
            visit
            | {"samples": [each for each in visit["samples"] if each.get("run") not in voided]}
            for visit in visits or []
            if visit.get("run") not in voided
        ]

    def _keeps(self, gate: Gate[Any]) -> bool:
        return gate.reusable or (self.of_a_copy and gate.checks_liveness)

    def _baseline_key(self, gate: Gate[Any]) -> str:
        return self._key(self._with_sandbox(gate, gate.method))

    def _pool_key(self, gate: Gate[Any], candidate: EngineRecord, mitigation_key: object) -> str:
        method = self._with_sandbox(gate, gate.pooling_method)
        return self._key([method, candidate.recipe.sha256, candidate.files, mitigation_key])

    def _with_sandbox(self, gate: Gate[Any], method: dict[str, Any]) -> dict[str, Any]:
        if gate.sandbox_programs is None:
            return method
        return method | {"sandbox": self.sandbox_image}

    def _key(self, subject: object) -> str:
        return digest([self.lane.name, self.conditions, subject])


async def void_samples(lane: Lane, run: Run) -> None:
    """Keeps later runs from using what this one measured, of its candidate and of the baseline."""
    recipe = run.candidate.sha256 if run.candidate else None
    lane.store.remember(_voided_key(lane), await _voided(lane) | {run.id: recipe})


async def _voided(lane: Lane) -> dict[str, str | None]:
    """Returns the runs that were voided, each with its candidate's hash."""
    return await lane.store.recall(_voided_key(lane)) or {}


def _voided_key(lane: Lane) -> str:
    return f"voided {lane.name}"
