"""Does each LoRA adapter still do what it does on the baseline?"""

from gates.builtin.drift.comparison import NEAR, Distance, worst_positions
from gates.builtin.drift.sample import Logprobs
from gates.results import Judgement
from gates.stats.divergence import least_mean_of

CLEAR_EFFECT = 3  # times the most that noise explains


def judge_adapter(name: str, ours: Logprobs, theirs: Logprobs) -> Judgement:
    it, own, known = f"the adapter {name!r}", ours.adapters.get(name), theirs.adapters[name]
    if own is None:  # whether it is served is for `fit` to say
        return Judgement(status="skipped", summary=f"{it} was not asked")
    if not own:
        return Judgement(status="failed", summary=f"{it} gives no logprobs, as the baseline's does")
    effect = Distance("", own, ours.short, ours.short_floor)
    known_effect = Distance("", known, theirs.short, theirs.short_floor)
    noise = NEAR + max(ours.short_floor or 0, theirs.short_floor or 0)
    by_prompt = [list(gaps.values()) for gaps in known_effect.gaps.values()]
    had_effect = by_prompt and least_mean_of(by_prompt) > CLEAR_EFFECT * noise
    if had_effect and effect.gaps and effect.mean <= noise:
        summary = (
            f"{it} answers as the base model: it lies {effect.mean:.4f} from it, where the "
            f"baseline's lies {known_effect.mean:.4f} from its own"
        )
        return Judgement(status="failed", summary=summary)
    drift = Distance(f"of {it}", own, known, theirs.short_floor)
    if not drift.gaps:
        return Judgement(status="skipped", summary=f"{it} could not be compared")
    decides = bool(ours.changes and not ours.changes.numerical)
    judgement = Judgement(status="passed", summary=f"{it} drifts by {drift.mean:.4f}")
    judgement.measurements.append(drift.measurement(decides))
    if decides and drift.is_far:
        judgement.status, judgement.findings = "failed", worst_positions([drift], True)
        judgement.summary += ", and its recipe changes nothing numerical"
    elif not had_effect:
        judgement.summary += ", and is too near the base model to be told from it"
    return judgement
