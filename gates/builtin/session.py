"""Does the engine hold up through a coding agent's session, at the depth that agents work at?"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field

from gates.client.dialects.chat import CHAT
from gates.client.dialects.known import DIALECTS
from gates.common.units import Tokens
from gates.counts.comparison import Try
from gates.pace import Pace, Span
from gates.probes.agent_turns import CachedPrefix, Fact, LongFile, Turn, caches
from gates.probes.conversation import LONG_FILE, OPENING, depth_for
from gates.probes.crowds import Crowd, HangUps
from gates.probes.gate import Attempt, ProbeGate, Tries
from gates.results import Judgement, Sample, question
from gates.target import Target

_OTHER_APIS = [each for each in DIALECTS.values() if each is not CHAT]
_DEEP = 1  # stands for the session's depth, until that is known
_AT_DEPTH = re.compile(r"(.+?)(?: at (\d+)k)?, streamed")

# The cache comes first, since without it every later turn would read the whole conversation.
TURNS: dict[str, Turn] = {
    turn.name: turn
    for turn in (
        CachedPrefix("a cached prefix"),
        Fact("an early fact", depth=_DEEP, position=0),
        Fact("a middle fact", depth=_DEEP, position=0.5),
        Fact("a late fact", depth=_DEEP, position=1),
        LongFile("a long file", depth=_DEEP),
        Crowd("short requests beside it", depth=_DEEP, position=1),
        *(CachedPrefix(f"a cached prefix on {api.path}", dialect=api) for api in _OTHER_APIS),
        *(Fact(f"a fact on {api.path}", dialect=api) for api in _OTHER_APIS),
        HangUps("clients that hang up", depth=_DEEP),
        *(HangUps(f"clients that hang up on {api.path}", dialect=api) for api in _OTHER_APIS),
    )
}


class Session(ProbeGate):
    version = 1
    modes = (True,)
    goes_deep = True
    companion = "repeated_turns"

    gate: Literal["session"] = "session"
    depth: Tokens | None = Field(None, description="That of fit's long prompt, when not set.")
    tries: Tries = Field(6, ge=2, le=20, description="At most, of a turn that looks worse.")

    def probes(self) -> Sequence[Turn]:
        return list(TURNS.values())

    def at_once(self, target: Target) -> int:
        return 1  # it reads the engine's counters

    async def prepare(self, target: Target) -> Self:
        """Spares a lane without a prefix cache, which reads the whole conversation at each try."""
        is_cacheless = await caches(target) is False
        return self.model_copy(update={"baseline_tries": 1}) if is_cacheless else self

    def items(self, target: Target) -> list[str]:
        theirs = _attempts(target.baseline)
        depth = depth_for(target, self.depth)
        if theirs and target.role != "baseline":
            depth = _deepest(theirs)
        refused = {_turn_of(each.probe).dialect for each in theirs} - {
            _turn_of(each.probe).dialect for each in theirs if not each.was_refused
        }
        deadly = {type(_turn_of(each.probe)) for each in theirs if each.broke} - {Fact}
        return [
            question(_at(turn, depth).name, streamed=True)
            for turn in TURNS.values()
            if not (turn.name in self.skip or turn.dialect in refused or type(turn) in deadly)
        ]

    def first_tries(self, target: Target) -> list[Try]:
        """Only facts are asked in further passes. The rest are slow, or not left to chance."""
        tries = []
        done = Counter(each.probe for each in _attempts(target.baseline))
        for item in self.items(target):
            turn = _turn_of(item)
            missing = self._times(target, turn) - done[item] * (target.role == "baseline")
            tries += [Try(item, confirming=type(turn) is not Fact)] * missing
        return tries

    def _times(self, target: Target, turn: Turn) -> int:
        if target.role != "baseline":
            return max(self.repeats, 2 if isinstance(turn, CachedPrefix) else 1)
        if turn.strains:
            return int(target.is_expendable)
        # One try is enough with the lane closed, since an appeal can ask more at no outage.
        is_offline = target.may_strain and not target.is_bare
        return 1 if is_offline else self.passes(target)

    async def ask(self, target: Target, item: str) -> Attempt:
        turn = _turn_of(item)
        attempt = await self.attempt(target, turn, stream=True)
        was_answered = any(e.probe == item and e.questions for e in _attempts(target.baseline))
        if attempt.overflowed and not (target.context or was_answered):  # it is just too small
            return Attempt(probe=item, missed=True)
        if turn.dialect is not CHAT and attempt.had_server_error and not attempt.broke:
            for finding in attempt.findings:  # a lane need not serve that API
                finding.code = "unsupported"
            if not (target.baseline or target.role == "baseline"):
                return Attempt(probe=item, missed=True)
        return attempt

    def needs_long_prompt(self, baseline: list[Attempt], target: Target) -> bool:
        asked = replace(target, role="baseline", baseline=baseline)
        is_as_deep = depth_for(target, self.depth) // 1024 >= _deepest(baseline) // 1024
        return is_as_deep and bool(self.first_tries(asked))

    def untested(self, baseline: list[Attempt]) -> str | None:
        if broken := [each.probe for each in baseline if each.broke]:
            return f"the baseline itself dies of '{broken[0]}', so a candidate is spared that"
        return super().untested(baseline)

    def estimate_seconds(self, baseline: list[Attempt], pace: Pace | None) -> Span | None:
        """Leaves out the reading of the whole conversation, for which `fit` allows."""
        if not pace:
            return None
        least = self.repeats * self.usual_seconds(pace)
        return least, least + len(_OTHER_APIS) * OPENING / pace.prefill

    def usual_seconds(self, pace: Pace) -> float:
        replies = 2 + sum(isinstance(each, Fact | LongFile) for each in TURNS.values())
        return pace.seconds(replies, 0) + LONG_FILE / pace.decode

    def judge(
        self, candidate: list[Attempt], baseline: list[Attempt] | None, final: bool
    ) -> Judgement:
        ours, theirs = (
            [f for each in side for f in each.findings if f.code == "crosstalk"]
            for side in (candidate, baseline or [])
        )
        if ours and not (theirs or "crosstalk" in self.waive):  # no chance puts a nonce there
            return Judgement(status="failed", summary=ours[0].sentence)
        judgement = super().judge(candidate, baseline, final)
        if read := max(each.prompt_tokens for each in candidate):
            judgement.summary = f"{read:,} tokens deep; {judgement.summary}"
        return judgement


def _at(turn: Turn, depth: int) -> Turn:
    """Names a deep turn by its depth, so that it is compared only with the same."""
    if not turn.depth:
        return turn
    thousands = max(depth // 1024, 1)
    return replace(turn, name=f"{turn.name} at {thousands}k", depth=thousands * 1024)


def _turn_of(item: str) -> Turn:
    parts = _AT_DEPTH.fullmatch(item)
    assert parts, "the items are this gate's own"
    return _at(TURNS[parts[1]], int(parts[2] or 0) * 1024)


def _attempts(samples: Sequence[Sample]) -> list[Attempt]:
    return [each for each in samples if isinstance(each, Attempt)]


def _deepest(attempts: list[Attempt]) -> int:
    """Returns the greatest depth at which the engine answered, and no fact was its death."""
    turns = [(_turn_of(each.probe), each) for each in attempts]
    deadly = {turn.depth for turn, each in turns if each.broke and type(turn) is Fact}
    return max(
        {turn.depth for turn, each in turns if not each.had_server_error} - deadly, default=0
    )
