"""What a run's stored samples come to under another policy. Nothing is measured or changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gates.gate import Gate
from gates.judging import GateRun, final_result, judge
from gates.policy import Policy
from gates.results import GateResult, Judgement, Sample
from gates.verdict import Decision, decide, is_narrow

Sides = Mapping[str, list[dict[str, Any]] | None]  # "baseline" and "candidate", as stored


@dataclass(frozen=True)
class Measured:
    """All that is stored of a run's gates."""

    policy: Policy
    results: Sequence[GateResult]
    samples: Mapping[str, Sides]  # by the gate's label
    exhaustive: bool = False  # no gate was ended by its first failure
    was_cut_short: bool = False

    def runs(self) -> list[GateRun]:
        runs = []
        for gate in self.policy.gates:
            sides = self.samples.get(gate.label, {})
            kind: type[Sample] = gate.sample
            theirs, ours = (
                [kind.model_validate(each) for each in sides.get(side) or []]
                for side in ("baseline", "candidate")
            )
            runs.append(GateRun(gate, theirs or None, ours))
        return runs


def rejudge(measured: Measured, policy: Policy) -> Decision:
    """Judges the samples by that policy. What they cannot show is `inconclusive`."""
    taken = measured.runs()
    by_label = {run.gate.label: run for run in taken}
    pairs: list[tuple[GateRun, str | None]] = []
    for gate in policy.gates:
        old = by_label.get(gate.label)
        if gap := _why_unusable(measured, gate, old, taken):
            run = GateRun(gate, obstacle=_unknown(gap))
            if old and old.gate.pooling_method == gate.pooling_method:
                run.baseline, run.candidate = old.baseline, old.candidate  # for the shared rates
            pairs.append((run, None))
        elif old:
            run = GateRun(gate, old.baseline, old.candidate)
            pairs.append((run, _why_no_pass(measured, gate, old, taken)))
    runs = [run for run, _ in pairs]
    standings = [final_result(policy, run, runs) for run in runs]
    for (run, doubt), result in zip(pairs, standings, strict=True):
        if result.status == "error":
            run.obstacle = _unknown(result.summary)
        elif measured.was_cut_short and is_narrow(result):
            run.obstacle = _unknown("its pass is narrow, and the baseline was not measured again")
        elif doubt and result.status == "passed":
            run.obstacle = _unknown(f"{doubt}; so far, {result.summary}")
    return decide(policy, runs)


def _why_unusable(
    measured: Measured, gate: Gate[Any], old: GateRun | None, taken: list[GateRun]
) -> str | None:
    if not (old and old.candidate):
        return "it was not measured"
    was, now = old.gate.pooling_method, gate.pooling_method
    if changed := [name for name in was | now if was.get(name) != now.get(name)]:
        return f"it was not measured with this `{changed[0]}`"
    result = next((each for each in measured.results if each.gate == gate.label), None)
    again = judge(measured.policy, old, taken)
    if not (result and again) or result.status != again.status or result.status == "error":
        return f"it was not measured to its end ({result.summary if result else 'the run ended'})"
    return None


def _why_no_pass(
    measured: Measured, gate: Gate[Any], old: GateRun, taken: list[GateRun]
) -> str | None:
    """Says why these samples can fail a gate and not pass it."""
    allows_for_few = gate.timed and gate.compares  # its intervals do
    for name in type(gate).model_fields:
        role, was, now = gate.role_of(name), getattr(old.gate, name), getattr(gate, name)
        if was == now or not role.is_stricter(was, now):
            continue
        if role.while_measuring:
            return f"it was measured with a looser `{name}`"
        if role.affects == "amount" and not allows_for_few:
            return f"it was measured with less `{name}`"
    if gap := gate.left_out(old.candidate):
        return gap
    if allows_for_few or gate.first_and_last or (measured.exhaustive and not gate.timed):
        return None
    early = judge(measured.policy, old, taken, final=False)
    if early and early.status == "failed":
        return "it stopped at its first failure, and the rest was not measured"
    return None


def _unknown(why: str) -> Judgement:
    return Judgement(status="inconclusive", summary=why)
