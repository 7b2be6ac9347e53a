"""Does the candidate take and honour every shape of request that the baseline does?"""

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterator, Sequence
from functools import partial
from typing import Literal, Self

from pydantic import Field, model_validator

from gates.builtin.compatibility import chat, messages, responses
from gates.builtin.compatibility.shape import ACCEPTED, FINISHED, Client, Sender, Sent, Shape
from gates.common.errors import suggest
from gates.common.units import Tokens, count
from gates.gate import WAIVABLE, Series, SeriesGate
from gates.pace import Pace
from gates.results import Finding, Judgement, Sample
from gates.target import Target

BASELINE_TRIES = 3  # what it honours only now and then is not asked of the candidate
TRIES = 5  # in a row, before a shape counts as lost
NAMED = 3  # in the summary, after the first
_BEYOND_IT = {ACCEPTED, FINISHED}  # a baseline that lacks one of these leaves nothing to compare

# Those that cost a token or so come first.
SHAPES = {
    shape.name: shape
    for shape in sorted(
        [*chat.SHAPES, *messages.SHAPES, *responses.SHAPES], key=lambda each: each.generates
    )
}


class ShapeTry(Sample):
    identifiers = Sample.identifiers | {"shape"}

    shape: str
    number: int = 1  # of this try, among those in a row
    lacks: dict[str, str] = {}
    cut: bool = False
    rehearsed: bool = False  # it was settled before the outage, and not asked again
    evidence: str | None = None

    @property
    def questions(self) -> list[str]:
        return [self.shape]


class Compatibility(SeriesGate[ShapeTry]):
    sample = ShapeTry

    gate: Literal["compatibility"] = "compatibility"
    clients: list[Client] = Field([], description="Ask only what these send. All, when not set.")
    skip: list[str] = Field([], description="Shapes to leave out, by name or by their API's path.")
    max_tokens: Tokens = 4096

    @model_validator(mode="after")
    def _skip_known_shapes(self) -> Self:
        known = {*SHAPES, *(shape.dialect.path for shape in SHAPES.values())}
        if unknown := set(self.skip) - known:
            hint = suggest(min(unknown), known, "docs/compatibility.md lists them.")
            raise ValueError(f"skip: there is no shape '{min(unknown)}'. {hint}")
        if not self.shapes:
            raise ValueError("no shape is left. Leave the gate out instead.")
        return self

    @property
    def shapes(self) -> list[Shape]:
        return [
            shape
            for shape in SHAPES.values()
            if not {shape.name, shape.dialect.path} & set(self.skip)
            and (not self.clients or set(shape.clients) & set(self.clients))
        ]

    def series(self, target: Target) -> Iterator[Series[ShapeTry]]:
        sent: dict[int, Sent] = defaultdict(dict)  # by the number of the try
        excused = self._excused([each for each in target.baseline if isinstance(each, ShapeTry)])
        for shape in self.shapes:
            if not _BEYOND_IT & excused.get(shape.name, set()):
                yield partial(self._tries, shape, sent, excused)

    async def _tries(
        self, shape: Shape, sent: dict[int, Sent], excused: dict[str, set[str]], target: Target
    ) -> AsyncGenerator[ShapeTry, None]:
        if shape.name in target.rehearsed and shape.is_only_a_prompt:
            yield ShapeTry(shape=shape.name, rehearsed=True)
            return
        tries: list[ShapeTry] = []
        target.progress.asking = shape.name
        while not tries or self._wants_another(shape, tries, target, excused):
            sender = Sender(target, self.max_tokens, sent[len(tries)])
            tries.append(await _try(shape, sender, len(tries) + 1, shape.name in excused))
            yield tries[-1]

    def _wants_another(
        self, shape: Shape, tries: list[ShapeTry], target: Target, excused: dict[str, set[str]]
    ) -> bool:
        if target.role == "baseline":
            hopeless = _BEYOND_IT & tries[-1].lacks.keys()
            return shape.varies and not hopeless and len(tries) < BASELINE_TRIES
        if shape.name in excused:
            return bool(_lost(tries, excused[shape.name])) and len(tries) < TRIES
        return bool(tries[-1].faults) and len(tries) < TRIES  # with no baseline, only faults count

    def first_tries(self, baseline: list[ShapeTry]) -> list[ShapeTry]:
        return [each for each in baseline if each.number == 1]

    def usual_seconds(self, pace: Pace) -> float:
        return pace.seconds(sum(shape.generates for shape in self.shapes), 100 * len(self.shapes))

    def judge(
        self, candidate: list[ShapeTry], baseline: list[ShapeTry] | None, final: bool
    ) -> Judgement | None:
        last = candidate[-1] if candidate else None
        # The cheap shapes are all asked, so that one run names every one of them that broke.
        if not final and not (last and SHAPES[last.shape].generates):
            return None
        excused, losses, cut = self._excused(baseline or []), {}, []
        for tries in _in_a_row(candidate):
            name = tries[0].shape
            if name in excused and len(tries) >= TRIES and (lost := _lost(tries, excused[name])):
                if any(each.cut for each in tries):
                    cut.append(name)
                else:
                    losses[name] = _finding(tries[-1], lost)
        if losses:
            return Judgement(status="failed", summary=_summary(losses), findings=[*losses.values()])
        if not final:
            return None
        if cut:
            summary = f"replies to '{cut[0]}' were cut off in their reasoning; raise max_tokens"
            return Judgement(status="inconclusive", summary=summary)
        return _passed(candidate, baseline, len(self.shapes))

    def _excused(self, baseline: Sequence[ShapeTry]) -> dict[str, set[str]]:
        """Returns, for each shape that the baseline was asked, what it did not always show."""
        excused: dict[str, set[str]] = {}
        for each in baseline:
            excused.setdefault(each.shape, set(self.waive)).update(each.lacks)
        return excused


async def _try(shape: Shape, sender: Sender, number: int, worked: bool) -> ShapeTry:
    """Asks it once. `worked` says that the baseline accepts it."""
    outcome, target = await shape.ask(sender), sender.target
    exchange, reply = outcome.exchange, outcome.exchange.reply
    # A refusal is a lack, and may be the baseline's too. An engine that is gone ends the gate.
    findings = [each for each in exchange.findings if each.code in WAIVABLE]
    if reply.lost or (worked and reply.error and not 400 <= reply.status < 500):
        error = Finding(code="server_error", message=str(reply.error), fatal=reply.lost)
        error.evidence, findings = target.link(exchange.evidence), [error]
    for finding in findings:
        finding.probe, finding.streamed = shape.name, None  # its name says which
        finding.message += f"; sent by {shape.senders}"
    shown = outcome.lacks and target.role != "baseline" and number == TRIES
    return ShapeTry(
        shape=shape.name,
        number=number,
        confirming=number > 1 and target.role != "baseline",
        lacks=outcome.lacks,
        cut=outcome.cut,
        evidence=target.link(exchange.evidence) if shown else None,
        findings=findings,
    )


def _in_a_row(samples: Sequence[ShapeTry]) -> list[list[ShapeTry]]:
    rows: list[list[ShapeTry]] = []
    for each in samples:
        if each.number == 1 or not rows:
            rows.append([])
        rows[-1].append(each)
    return rows


def _lost(tries: Sequence[ShapeTry], excused: Collection[str]) -> list[str]:
    """Returns what every try lacked, though the baseline has it."""
    lacking = (what for what in tries[0].lacks if all(what in each.lacks for each in tries))
    return [what for what in lacking if what not in excused]


def _finding(last: ShapeTry, lost: list[str]) -> Finding:
    message = f"{last.shape}: {last.lacks[lost[0]]}; sent by {SHAPES[last.shape].senders}"
    return Finding(code="shape_lost", message=message, evidence=last.evidence)


def _summary(losses: dict[str, Finding]) -> str:
    first, *others = losses
    named = ", ".join(f"'{name}'" for name in others[:NAMED])
    if len(others) > NAMED:
        named += f" and {len(others) - NAMED} more"
    return losses[first].message + (f"; it also lost {named}" if others else "")


def _passed(candidate: list[ShapeTry], baseline: list[ShapeTry] | None, shapes: int) -> Judgement:
    taken = {each.shape for each in candidate if ACCEPTED not in each.lacks}
    if not taken:
        return Judgement(status="error", summary="no shape was accepted, so none was compared")
    if baseline:
        summary = f"honours what the baseline does, in {count(len(taken), 'shape')} of request"
        if refused := shapes - len(taken):
            summary += f"; {refused} more do not work on the baseline"
        if rehearsed := len({each.shape for each in candidate if each.rehearsed}):
            summary += f"; its rehearsal settled {rehearsed}"
        return Judgement(status="passed", summary=summary)
    notes = list(_unhonoured(candidate))
    summary = f"honours {shapes - len(notes)} of {count(shapes, 'shape')} of request"
    return Judgement(status="passed", summary=summary, findings=notes)


def _unhonoured(candidate: list[ShapeTry]) -> Iterator[Finding]:
    """Notes what is refused or dropped. Without a baseline that decides nothing."""
    for last in {each.shape: each for each in candidate}.values():
        if lost := [what for what in last.lacks if what in (ACCEPTED, "read", "second turn")]:
            yield _finding(last, lost).model_copy(
                update={"code": "unsupported", "severity": "warning"}
            )
