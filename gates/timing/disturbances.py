"""What spoils a timed sample through no doing of the model's."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from gates.common.units import Share
from gates.results import Finding, Sample
from gates.settings import Ceiling, Role, is_lower

USUAL_CONTENTION = 0.1

Contention = Annotated[
    Ceiling[Share | None],
    Field(description="The share of a sample in which other work may keep the engine waiting."),
]
# The same limit, where a sample that is beyond it is dropped as it is taken.
SampleContention = Annotated[Contention, Role("judging", is_lower, while_measuring=True)]


def contended(contention: float | None, limit: float | None) -> str | None:
    """Describes the host's contention, if it is over the limit."""
    if contention is None or limit is None or contention <= limit:
        return None
    return f"the host was busy, and kept the engine waiting for {contention:.0%} of the time"


def disturbed(cause: str) -> Finding:
    return Finding(code="disturbed", severity="warning", message=cause)


def disturbance(samples: Iterable[Sample]) -> str | None:
    """Returns what spoiled the last of these samples that was spoiled."""
    causes = [f.message for each in samples for f in each.findings if f.code == "disturbed"]
    return causes[-1] if causes else None
