"""What a gate tells the rule: the ways in which a try can fail, and which tries did."""

from typing import NamedTuple

from gates.results import Finding, Sample


class Criterion(NamedTuple):
    """One way to fail. A rise is the share of the baseline's good tries that the candidate loses.

    A candidate that looks worse is asked again until the rise is ruled out, or the tries run out.
    """

    name: str  # completes "... in 3 of 40 tries"
    item_rise: float | None = None  # on any one item. None leaves single items uncompared
    total_rise: float | None = None  # over all items. None leaves them unsummed
    tolerated: float = 0  # a rise over all items that passes, even if it is proved
    assumed: float | None = None  # the rate to compare with, where there is no baseline
    unit: str = "tries"
    rank: int = 9  # the lowest is named first in a summary


FAULTS = Criterion("faults", item_rise=0.9, total_rise=0.05, assumed=0.05, unit="replies", rank=0)


class Failure(NamedTuple):
    criterion: Criterion
    item: str
    message: str
    where: str = ""  # names the item in a summary
    kind: str = ""  # a failure of one kind never excuses one of another
    turn: int = 0  # which of the try's requests it came in
    cut: bool = False  # the token budget ended the try, which proves nothing against the model
    certain: bool = False  # the engine decides it, and not the sampled model
    needs_baseline: bool = False  # to tell a broken lane from a weak model

    @property
    def spot(self) -> "Spot":
        return Spot(self.criterion, self.item, self.kind, self.turn)


class Spot(NamedTuple):
    """One kind of failure, in the reply to one request of one item."""

    criterion: Criterion
    item: str
    kind: str
    turn: int


class Allowance(NamedTuple):
    """How often a gate's items are asked."""

    passes: int = 1  # over all items, on the candidate
    baseline_passes: int = 3
    tries: int = 18  # at most, of an item on which the candidate looks worse


def fault_failure(sample: Sample, fault: Finding) -> Failure:
    """Returns a protocol fault as a failure of the item that it came in."""
    items = sample.questions
    item = fault.question if fault.question in items or not items else items[-1]
    where = f"probe '{fault.question}'" if fault.probe else item
    return Failure(FAULTS, item, fault.message, where, fault.code, fault.turn)
