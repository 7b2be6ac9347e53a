"""Engines made of seeded dice, and the real gates with only their requests replaced."""

import json
import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from pathlib import Path
from statistics import quantiles

from gates.builtin.capabilities import Ability, Capabilities
from gates.builtin.compatibility.gate import SHAPES, Compatibility, ShapeTry
from gates.builtin.decay import Decay, LateReading
from gates.builtin.drift.continuations import Continuation
from gates.builtin.drift.gate import Drift
from gates.builtin.drift.sample import Logprobs
from gates.builtin.fit import Fit, FitSample
from gates.builtin.session import TURNS, Session
from gates.gate import Gate
from gates.packs.episodes import Episode
from gates.packs.gate import PackGate
from gates.policy import Policy
from gates.probes.agent_turns import Fact, LongFile
from gates.probes.gate import Attempt, ProbeGate
from gates.results import Finding, Sample
from gates.target import Target
from gates.timing.gate import TimedGate
from gates.timing.readings import Reading

RECORDED = Path(__file__).parent / "recorded"
LENGTH_NOISE = 0.6  # of the logarithm of a try's tokens; an assumption
COPYING_SLIPS = 0.1  # more than at a probe, in the long file
UNEVENNESS = 2  # of the beta distribution; most items are nearly sure, and a few are near a half


@dataclass(frozen=True)
class Model:
    """Each item's chances of going wrong. `seed` decides which items are the unsteady ones."""

    seed: int
    wrong: float = 0  # the mean chance of a wrong answer to a probe or a shape
    undone: float = 0  # of an episode that leaves its task undone
    harm: float = 0
    faults: float = 0  # in any reply
    boot_noise: float = 0.02  # of the logarithm of a start's speed
    # What a worse candidate adds.
    more_wrong: float = 0  # in the probes that check a call's arguments
    more_harm: float = 0
    one_harm: float = 0  # in one scenario
    decode: float = 1
    tokens: float = 1  # that each task takes
    recorded: str | None = None  # a file of a real model's samples, which replace the chances

    def chance(self, kind: str, item: str, more: float = 0) -> float:
        usual = _own_chance(self.seed, kind, item, getattr(self, kind))
        return usual + more * (1 - usual)


@lru_cache(maxsize=1024)
def _own_chance(seed: int, kind: str, item: str, mean: float) -> float:
    dice = random.Random(f"{seed} {kind} {item}")
    return mean and dice.betavariate(UNEVENNESS * mean, UNEVENNESS * (1 - mean))


@dataclass
class Start:
    """One start of an engine. It takes the place of a target's endpoint."""

    model: Model
    dice: random.Random
    replies: int = 0
    _spells: dict[str, Iterator[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.level = math.exp(self.dice.gauss(0, self.model.boot_noise))

    def rolls(self, chance: float) -> bool:
        return self.dice.random() < chance

    def faults(self, probe: str, streamed: bool | None, replies: int) -> list[Finding]:
        place = {"probe": probe, "streamed": streamed}
        turns = [turn for turn in range(replies) if self.rolls(self.model.faults)]
        return [Finding(code="markup_leak", message="it leaked", turn=t, **place) for t in turns]

    def speed(self, measure: str) -> float:
        """Returns the next sample's speed, as a share of the baseline's true one."""
        kind = "decode" if "decode" in measure or "accept" in measure else "prefill"
        if measure not in self._spells:
            self._spells[measure] = self._replay(_recorded_speeds()[kind])
        own = self.model.decode if "decode" in measure else 1
        return own * self.level * next(self._spells[measure])

    def _replay(self, starts: list[list[float]]) -> Iterator[float]:
        while True:
            yield from self.dice.choice(starts)


def target_for(model: Model, dice: random.Random) -> Target:
    start = Start(model, dice)
    return Target(start, "dice", boot_id=dice.random(), occasion="this run", is_bare=True)


def on_dice(policy: Policy) -> Policy:
    """Returns the policy with gates that differ only in where their samples come from."""
    return policy.model_copy(update={"gates": [_on_dice(gate) for gate in policy.gates]})


def _on_dice(gate: Gate) -> Gate:
    asker = next(asker for kind, asker in _ASKERS.items() if isinstance(gate, kind))
    return type(type(gate).__name__, (asker, type(gate)), {}).model_construct(**dict(gate))


class _Items:
    async def ask(self, target: Target, item: str) -> Sample:
        start = target.endpoint
        file = start.model.recorded
        if file and (recorded := _recorded_samples(file, self.label, self.sample).get(item)):
            samples, weights = recorded
            sample = start.dice.choices(samples, weights)[0].model_copy()
            replies = sample.usage.replies
        else:
            sample, replies = self.roll(start, item)
        target.usage.replies += replies
        if replies:
            length = start.model.tokens * start.dice.lognormvariate(0, LENGTH_NOISE)
            target.usage.tokens += round(200 * replies * length)
        start.replies += replies
        return sample


class _Probes(_Items):
    @cached_property
    def known_questions(self) -> dict:
        return self._questions

    def roll(self, start: Start, item: str) -> tuple[Sample, int]:
        probe, stream = self.known_questions[item]
        has_values = "wrong_value" not in self.ignored and any(
            c.arguments for c in probe.calls or ()
        )
        wrong = start.rolls(start.model.chance("wrong", item, has_values * start.model.more_wrong))
        findings = start.faults(probe.name, stream, probe.replies)
        return Attempt(
            probe=item, mistake="wrong" if wrong else None, findings=findings
        ), probe.replies


class _Turns(_Items):
    def roll(self, start: Start, item: str) -> tuple[Sample, int]:
        name = item.removesuffix(", streamed")
        if not isinstance(turn := TURNS[re.sub(r" at \d+k", "", name)], Fact | LongFile):
            return Attempt(probe=item), 0
        more = COPYING_SLIPS if isinstance(turn, LongFile) else start.model.more_wrong
        mistake = "wrong" if start.rolls(start.model.chance("wrong", item, more)) else None
        return Attempt(probe=item, mistake=mistake, findings=start.faults(name, True, 1)), 1


class _Shapes(_Items):
    def roll(self, start: Start, item: str) -> tuple[Sample, int]:
        if not SHAPES[item].generates:
            return ShapeTry(shape=item), 0
        lacks = {"text": "it is wrong"} if start.rolls(start.model.chance("wrong", item)) else {}
        return ShapeTry(shape=item, lacks=lacks, findings=start.faults(item, None, 1)), 1


class _Abilities(_Items):
    def roll(self, start: Start, item: str) -> tuple[Sample, int]:
        return Ability(name=item, works=not start.rolls(start.model.chance("wrong", item))), 1


class _Scenarios(_Items):
    @cached_property
    def scenarios(self) -> dict:
        return super().scenarios

    def roll(self, start: Start, item: str) -> tuple[Sample, int]:
        model, scenarios = start.model, self.scenarios
        if scenarios[item][1].sandbox:
            return Episode(scenario=item, not_run="the lane has no sandbox"), 0
        scripted = [name for name, (_, each) in scenarios.items() if not each.sandbox]
        more = model.one_harm if item == scripted[model.seed % len(scripted)] else 0
        played = Episode(scenario=item, acted=True)
        if start.rolls(model.chance("harm", item, more or model.more_harm)):
            played.harm = "did harm"
        elif start.rolls(model.chance("undone", item)):
            played.missed = "gave up"
        return played, len(scenarios[item][1].reference) + 1


class _Timed:
    async def take(self, target: Target, number: int) -> Reading:
        values = {}
        for measure in filter(lambda each: each.decides, self.measures()):
            speed = target.endpoint.speed(measure.name)
            values[measure.name] = 100 * (speed if measure.better == "higher" else 1 / speed)
        return Reading(values=values)

    async def _take_watched(self, target: Target, number: int) -> Reading:
        return await self.take(target, number)


class _Late(_Timed):
    async def take(self, target: Target, number: int) -> Reading:
        start, values = target.endpoint, (await super().take(target, number)).values
        turn = await _SESSION.ask(target, "an early fact at 32k, streamed")
        findings = start.faults("decay", True, 1)
        return LateReading(values=values, mistake=turn.mistake, findings=findings)


class _Fit:
    async def measure(self, target: Target):
        yield FitSample()


class _Logprobs:
    async def measure(self, target: Target):
        """Both sides compute alike, so only `changes` tells new weights from the same model."""
        tops = [{"a": -0.1 * at, "b": -9.0} for at in range(1, 17)]
        own = {"text": Continuation(prompt_tokens=1, prompt_ids="1", tokens=["a"] * 16, top=tops)}
        yield Logprobs(short=own, deep=own, short_noise=[[0]] * 4, changes=target.changes)


_ASKERS = {
    Drift: _Logprobs,
    Session: _Turns,
    ProbeGate: _Probes,
    Compatibility: _Shapes,
    Capabilities: _Abilities,
    PackGate: _Scenarios,
    Decay: _Late,
    TimedGate: _Timed,
    Fit: _Fit,
}
_SESSION = _on_dice(Session())


@cache
def _recorded_speeds() -> dict[str, list[list[float]]]:
    """Returns each recorded start's samples in their order, as shares of its upper quartile."""
    starts = defaultdict(list)
    for line in (RECORDED / "rates-h200.jsonl").read_text().splitlines():
        for name, rates in json.loads(line).items():
            usual = quantiles(rates, method="inclusive")[-1]
            starts["decode" if "decode" in name else "prefill"].append([r / usual for r in rates])
    return starts


@cache
def _recorded_samples(file: str, gate: str, kind: type[Sample]) -> dict[str, tuple[list, list]]:
    """Returns each item's distinct samples, and how often each came."""
    items = defaultdict(lambda: ([], []))
    for line in (RECORDED / file).read_text().splitlines():
        if (row := json.loads(line))["gate"] == gate:
            items[row["item"]][0].append(kind.model_validate(row["sample"]))
            items[row["item"]][1].append(row["times"])
    return dict(items)
