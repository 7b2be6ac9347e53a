"""What a run's stored samples come to under another policy. Nothing is measured or changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gates.gate import Gate
from gates.judging import GateRun, final_result, judge, with_waivers
from gates.policy import Policy
from gates.results import GateResult, Judgement, Sample
from gates.same_model import inherit
from gates.verdict import Decision, decide

Sides = Mapping[str, list[dict[str, Any]] | None]  # "baseline" and "candidate", as stored


@dataclass(frozen=True)
class Measured:
    """All that is stored of a run's gates."""

    policy: Policy
    results: Sequence[GateResult]
    samples: Mapping[str, Sides]  # by the gate's label
    exhaustive: bool = False  # no gate was ended by its first failure
    was_cut_short: bool = False
    can_appeal: bool = True  # as a canary could, and a check could not

    def runs(self) -> list[GateRun]:
        runs = [stored_run(gate, self.samples.get(gate.label, {})) for gate in self.policy.gates]
        return [replace(run, can_appeal=self.can_appeal) for run in runs]


def stored_run(gate: Gate[Any], sides: Sides) -> GateRun:
    kind: type[Sample] = gate.sample
    theirs, ours = (
        [kind.model_validate(each) for each in sides.get(side) or []]
        for side in ("baseline", "candidate")
    )
    return GateRun(gate, theirs or None, ours)


def rejudge(measured: Measured, policy: Policy) -> Decision:
    """Judges the samples by that policy. What they cannot show is `inconclusive`."""
    taken = {run.gate.label: run for run in measured.runs()}
    runs = [_rejudged(measured, policy, gate, taken.get(gate.label)) for gate in policy.gates]
    inherit(policy, runs)
    for run in runs:
        if not (run.candidate or run.obstacle):
            run.obstacle = _unknown("it was not measured")
    return decide(policy, runs)


def _rejudged(measured: Measured, policy: Policy, gate: Gate[Any], old: GateRun | None) -> GateRun:
    if not (old and old.candidate):
        return GateRun(gate, old.baseline if old and old.gate.method == gate.method else None)
    stored = next((each for each in measured.results if each.gate == gate.label), None)
    is_unchanged = (with_waivers(measured.policy, old.gate), measured.policy.tolerates_nothing) == (
        with_waivers(policy, gate),
        policy.tolerates_nothing,
    )
    if is_unchanged and stored and stored.status == "failed" and not measured.was_cut_short:
        return GateRun(gate, obstacle=stored)  # it was asked as much as its release needed for that
    if gap := _why_unusable(measured, gate, old, stored):
        return GateRun(gate, obstacle=_unknown(gap))
    run = replace(old, gate=gate)
    result = final_result(policy, run)
    if result.status == "error":
        run.obstacle = _unknown(result.summary)
    elif measured.was_cut_short and run.baseline and gate.doubts_baseline(result, run.baseline):
        run.obstacle = _unknown(f"the baseline was not measured again; so far, {result.summary}")
    elif result.status == "passed" and (doubt := _why_no_pass(measured, gate, old)):
        run.obstacle = _unknown(f"{doubt}; so far, {result.summary}")
    return run


def _why_unusable(
    measured: Measured, gate: Gate[Any], old: GateRun, stored: GateResult | None
) -> str | None:
    was, now = old.gate.pooling_method, gate.pooling_method
    if changed := [name for name in was | now if was.get(name) != now.get(name)]:
        return f"it was not measured with this `{changed[0]}`"
    again = judge(measured.policy, old)
    if not (stored and again) or stored.status != again.status or stored.status == "error":
        return f"it was not measured to its end ({stored.summary if stored else 'the run ended'})"
    return None


def _why_no_pass(measured: Measured, gate: Gate[Any], old: GateRun) -> str | None:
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
    if gap := gate.left_out(old.candidate, old.baseline):
        return gap
    if allows_for_few or gate.checks_liveness or (measured.exhaustive and not gate.timed):
        return None
    early = judge(measured.policy, old, final=False)
    if early and early.status == "failed":
        return "it stopped at its first failure, and the rest was not measured"
    return None


def _unknown(why: str) -> Judgement:
    return Judgement(status="inconclusive", summary=why)
