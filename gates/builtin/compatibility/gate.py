"""Does the candidate take and honour every shape of request that the baseline does?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import Field, model_validator

from gates.builtin.compatibility import chat, effects, messages, responses
from gates.builtin.compatibility.shape import ACCEPTED, FINISHED, Client, Sender, Shape
from gates.common.errors import suggest
from gates.common.units import Tokens, count
from gates.counts.failures import Criterion, Failure
from gates.gate import WAIVABLE, ItemGate
from gates.pace import Pace
from gates.results import Finding, Judgement, Sample
from gates.target import Target

UNHONOURED = Criterion("requests not honoured", item_rise=0.9, total_rise=0.1)
_BEYOND_IT = {ACCEPTED, FINISHED}  # a baseline that lacks one of these leaves nothing to compare

# Those that cost a token or so come first.
SHAPES = {
    shape.name: shape
    for shape in sorted(
        [*chat.SHAPES, *messages.SHAPES, *responses.SHAPES, *effects.SHAPES],
        key=lambda each: each.generates,
    )
}
SKIPPABLE = sorted({*SHAPES, *(shape.dialect.path for shape in SHAPES.values())})


class ShapeTry(Sample):
    identifiers = Sample.identifiers | {"shape"}

    shape: str
    lacks: dict[str, str] = {}
    cut: bool = False
    status: int = 200
    rehearsed: bool = False  # it was settled before the outage, and not asked again
    evidence: str | None = None

    @property
    def questions(self) -> list[str]:
        return [self.shape]

    @property
    def is_worth_pooling(self) -> bool:
        return bool(self.faults) or not self.cut

    @property
    def had_server_error(self) -> bool:
        return super().had_server_error or (ACCEPTED in self.lacks and not self.was_refused)

    @property
    def was_refused(self) -> bool:
        return 400 <= self.status < 500


class Compatibility(ItemGate[ShapeTry]):
    sample = ShapeTry
    version = 3

    gate: Literal["compatibility"] = "compatibility"
    clients: list[Client] = Field([], description="Ask only what these send. All, when not set.")
    skip: list[str] = Field(
        [],
        description="Shapes to leave out, by name or by their API's path.",
        json_schema_extra={"items": {"enum": [*SKIPPABLE]}},
    )
    max_tokens: Tokens = 4096

    @model_validator(mode="after")
    def _skip_known_shapes(self) -> Self:
        if unknown := set(self.skip).difference(SKIPPABLE):
            hint = suggest(min(unknown), SKIPPABLE, "`gatekeeper schema policy` lists them.")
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

    def items(self, target: Target) -> list[str]:
        usual = _always_lacking([each for each in target.baseline if isinstance(each, ShapeTry)])
        return [each.name for each in self.shapes if not _BEYOND_IT & usual.get(each.name, set())]

    async def ask(self, target: Target, item: str) -> ShapeTry:
        shape = SHAPES[item]
        if item in target.rehearsed and shape.is_only_a_prompt:
            return ShapeTry(shape=item, rehearsed=True)
        outcome = await shape.ask(Sender(target, self.max_tokens))
        exchange, reply = outcome.exchange, outcome.exchange.reply
        # An error is a lack, and may be the baseline's too. An engine that is gone ends the gate.
        findings = [each for each in exchange.findings if each.code in WAIVABLE]
        shown = reply.lost or (outcome.lacks and target.role != "baseline")
        evidence = target.link(exchange.evidence) if shown else None
        if reply.lost:
            message = str(reply.error)
            findings = [
                Finding(code="server_error", message=message, fatal=True, evidence=evidence)
            ]
        for finding in findings:
            finding.probe, finding.streamed = item, None  # its name says which
            finding.message += f"; sent by {shape.senders}"
        return ShapeTry(
            shape=item,
            lacks=outcome.lacks,
            cut=outcome.cut,
            status=reply.status,
            evidence=evidence,
            findings=findings,
        )

    def usual_seconds(self, pace: Pace) -> float:
        return pace.seconds(sum(shape.generates for shape in self.shapes), 100 * len(self.shapes))

    def failures(self, sample: ShapeTry) -> Iterator[Failure]:
        for lack in sample.lacks:
            if lack not in WAIVABLE:  # those are compared as faults
                is_steady = not (SHAPES[sample.shape].varies or sample.had_server_error)
                yield Failure(
                    UNHONOURED,
                    sample.shape,
                    _message(sample, lack),
                    kind=lack,
                    cut=sample.cut,
                    certain=sample.was_refused if lack == ACCEPTED else is_steady,
                )

    def judge(
        self, candidate: list[ShapeTry], baseline: list[ShapeTry] | None, final: bool
    ) -> Judgement:
        judgement = _passed(candidate, baseline, len(self.shapes))
        if baseline:
            judgement.findings = list(_losses(candidate, baseline))
        return judgement


def _always_lacking(samples: Sequence[ShapeTry]) -> dict[str, set[str]]:
    """Returns, for each shape, what every try at it lacked."""
    lacks = defaultdict(list)
    for each in samples:
        lacks[each.shape].append(set(each.lacks))
    return {shape: set.intersection(*found) for shape, found in lacks.items()}


def _losses(candidate: list[ShapeTry], baseline: list[ShapeTry]) -> Iterator[Finding]:
    """Reports what the baseline never lacked. It is a fault where the candidate always did."""
    known = {(each.shape, lack) for each in baseline for lack in each.lacks}
    always = _always_lacking(candidate)
    for sample in {each.shape: each for each in candidate if each.lacks}.values():
        new = [e for e in sample.lacks if e not in WAIVABLE and (sample.shape, e) not in known]
        if new:
            lost = [lack for lack in new if lack in always[sample.shape] and not sample.cut]
            yield Finding(
                code="shape_lost",
                severity="fault" if lost else "warning",
                message=_message(sample, (lost or new)[0]),
                evidence=sample.evidence,
            )


def _message(sample: ShapeTry, lack: str) -> str:
    return f"{sample.shape}: {sample.lacks[lack]}; sent by {SHAPES[sample.shape].senders}"


def _passed(candidate: list[ShapeTry], baseline: list[ShapeTry] | None, shapes: int) -> Judgement:
    taken = {each.shape for each in candidate if ACCEPTED not in each.lacks}
    if not taken:
        return Judgement(status="error", summary="no shape was accepted, so none was compared")
    if baseline:
        summary = f"honours what the baseline does, in {count(len(taken), 'shape')} of request"
        if refused := shapes - len(taken):
            summary += f"; the baseline refuses {refused} more"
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
            yield Finding(code="unsupported", severity="warning", message=_message(last, lost[0]))
