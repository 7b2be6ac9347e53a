"""Gates that score cases, and the one way in which those scores are judged."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from gates.common.units import Share
from gates.gate import Gate, M
from gates.results import Judgement, Measurement, Sample, Status
from gates.settings import Ceiling, Floor
from gates.stats.scores import Scores
from gates.stats.status import worst

MIN_COVERAGE = 0.9  # of the cases; the missing ones may be just those that it would get wrong


class CaseSample(Sample):
    identifiers = Sample.identifiers | {"case"}

    case: str
    refused: bool = False  # with an HTTP error
    unscored: str | None = None  # why it says nothing about the model


class Evaluation(Gate[M]):
    version = 2


class ScoredEvaluation(Evaluation[M]):
    min_score: Floor[Share | None] = None
    max_drop: Ceiling[Share] = 0.05

    def weigh(
        self,
        name: str,
        ours: Mapping[str, float],
        theirs: Mapping[str, float] | None,
        total: bool = False,
    ) -> Judgement:
        """Compares the two sides' scores by case. A `total` has no cases, and so no interval."""
        if not ours:
            return Judgement(status="error", summary=f"no case of {name} could be scored")
        scores = Scores.paired(ours, theirs or {}, sampled=not total)
        score = scores.candidate if scores else fmean(ours.values())
        rows = [percent(name, score, scores.baseline if scores else None, self.min_score)]
        status: Status = "passed"
        summary = f"{name} {score:.1%}"
        if scores:
            status = scores.within(self.max_drop)
            rows.append(scores.measurement(f"{name}, change", self.max_drop))
            if total:
                rows[-1].interval = None
            summary += f", against {scores.baseline:.1%}" if total else f", {scores.comparison}"
            if scores.is_thin(self.max_drop):
                summary += scores.refusal(self.max_drop)
            elif status != "passed":
                summary += f", a drop of over {100 * self.max_drop:g} points"
        elif theirs:
            status, summary = "error", f"{name} has no case in common with the baseline's"
        elif self.min_score is None:
            status, summary = "inconclusive", f"{summary}; without a baseline, set min_score"
        if self.min_score is not None and score < self.min_score - 1e-9:
            status, summary = "failed", f"{summary}, under the floor of {self.min_score:.0%}"
        return Judgement(status=status, summary=summary, measurements=rows)


def percent(
    name: str, ours: float, theirs: float | None = None, limit: float | None = None
) -> Measurement:
    return Measurement(
        name=name,
        unit="%",
        better="higher",
        baseline=None if theirs is None else 100 * theirs,
        candidate=100 * ours,
        limit=None if limit is None else 100 * limit,
    )


def by_case(scores: Iterable[tuple[str, float]]) -> dict[str, float]:
    """Returns each case's mean, since earlier attempts have answered the same cases."""
    grouped = defaultdict(list)
    for case, score in scores:
        grouped[case].append(score)
    return {case: fmean(values) for case, values in grouped.items()}


def combined(judgements: Sequence[Judgement]) -> Judgement:
    status = worst(each.status for each in judgements)
    return Judgement(
        status=status,
        summary="; ".join(j.summary for j in judgements if j.status == status and j.summary),
        measurements=[row for each in judgements for row in each.measurements],
    )


def left_out(baseline: Sequence[CaseSample] | None) -> dict[str, str]:
    """Returns the cases that nothing can be compared with, and why."""
    lost = [each for each in baseline or () if each.refused or each.unscored]
    return {each.case: each.unscored or "the engine refused the request" for each in lost}


def too_few_answers(baseline: Sequence[CaseSample]) -> str | None:
    if len(lost := left_out(baseline)) <= len(baseline) / 2:
        return None
    first = next(each for each in baseline if each.case in lost)
    cause = first.unscored or first.findings[0].message
    return f"only {len(baseline) - len(lost)} of {len(baseline)} cases got an answer ({cause})"


def coverage(candidate: Sequence[CaseSample], baseline: Sequence[CaseSample] | None) -> Judgement:
    """Owns up to every case that was not scored, and keeps too many of them from passing."""
    excused = left_out(baseline)
    asked = [each for each in candidate if each.case not in excused]
    lost = [each for each in asked if each.unscored]
    notes = []
    if excused:
        case, why = next(iter(excused.items()))
        notes.append(f"{len(excused)} left out for the baseline's sake ({case}: {why})")
    if lost:
        notes.append(f"{len(lost)} of {len(asked)} not scored ({lost[0].case}: {lost[0].unscored})")
    enough = len(asked) - len(lost) >= MIN_COVERAGE * len(asked)
    return Judgement(status="passed" if enough else "inconclusive", summary="; ".join(notes))
