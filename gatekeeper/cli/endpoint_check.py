"""`gatekeeper check URL`: the gates alone, against any server."""

import asyncio
import json
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from gatekeeper.cli.candidates import pairs
from gatekeeper.cli.options import NO_VERDICT, Failure, err, out, print_json, verdict_code
from gatekeeper.cli.progress import showing
from gatekeeper.cli.servers import Server
from gatekeeper.config.values import check_client_settings
from gatekeeper.control.errors import Stop
from gatekeeper.recipes.redaction import Redactor
from gatekeeper.reports import terminal
from gatekeeper.reports.figures import printable
from gates.appeal import appeals, hear_all
from gates.checks.reproducer import reproducer
from gates.common.errors import InputError
from gates.common.progress import Progress
from gates.common.units import count
from gates.judging import GateRun, final_result
from gates.policy import Policy
from gates.results import PROTOCOL_FAULTS, Evidence, GateResult, Judgement
from gates.runner import expect_gate, measure_all, run_gates
from gates.sandbox import NoSandbox, Sandbox
from gates.target import Target
from gates.turns import measure_in_turns
from gates.verdict import Decision, conclude, decide

MAX_SHOWN = 3000
ON_BASELINE = ", on the baseline"


async def check_endpoint(
    server: Server,
    baseline: Server | None,
    policy: Policy,
    settings: list[str] | None,
    everything: bool,
    sandbox_image: str | None,
    as_json: bool,
) -> int:
    redactor, console, progress = Redactor(), err if as_json else out, Progress()
    evidence: dict[str, Evidence] = {}

    def keep(exchange: Evidence) -> str:
        evidence[link := str(len(evidence) + 1)] = Evidence(**redactor.data(exchange.model_dump()))
        return link

    def masked(result: GateResult) -> GateResult:
        return GateResult(**redactor.data(result.model_dump()))

    def report(run: GateRun) -> None:
        if run.result:
            console.print(terminal.gate_line(masked(run.result)), soft_wrap=True)
        elif not run.is_measured:
            progress.begin(run.gate.label)

    def introduce(target: Target, prefix: str = "") -> str:
        url = redactor.text(target.endpoint.url)
        engine = f", engine {target.version}" if target.version else ""
        console.print(terminal.text(f"{prefix}{target.model} at {url}{engine}", "bold"))
        return url

    runs = [GateRun(gate) for gate in policy.gates]
    facts: dict[str, object] = {}
    shared: dict[str, Any] = {"timeout": policy.request_timeout, "keep": keep}
    shared |= {"client_settings": _settings(settings), "progress": progress}
    async with server.connect(redactor) as target:
        shared["sandbox"] = await _sandbox(policy, sandbox_image)
        shown = introduce(target)
        target = replace(target, **shared)
        _expect_gates(policy, target, bool(baseline))
        try:
            async with showing(progress, console), AsyncExitStack() as stack:
                prepare = None
                if baseline:
                    connected = await stack.enter_async_context(baseline.connect(redactor))
                    theirs = replace(connected, **shared)
                    facts["against"] = {"url": introduce(theirs, "against "), "model": theirs.model}
                    prepare = partial(_measure_baseline, policy, target, theirs)
                console.print()
                await run_gates(policy, runs, target, report, prepare, exhaustive=everything)
                if baseline:
                    await _ask_baseline_again(policy, runs, theirs, report)
            decision = decide(policy, runs)
        except (asyncio.CancelledError, Stop) as cause:  # by Ctrl-C, or the baseline's trouble
            decision = _ended_early(policy, runs, report, cause)
    verdict, reason = decision.verdict, redactor.text(decision.reason)
    results = [masked(each) for each in decision.results]
    for result in results[len(runs) :]:
        console.print(terminal.gate_line(result), soft_wrap=True)
    if as_json:
        facts |= {"url": shown, "model": target.model, "verdict": verdict, "reason": reason}
        print_json(
            facts | {"policy": {"sha256": policy.sha256}, "gates": results, "evidence": evidence}
        )
    else:
        _explain(results, evidence, shown)
        _advise([] if baseline else results, everything)
        out.print("", terminal.verdict_line(verdict, reason), sep="\n", soft_wrap=True)
    return verdict_code(verdict)


def _ended_early(
    policy: Policy, runs: list[GateRun], report: Callable[[GateRun], None], cause: BaseException
) -> Decision:
    """Gives each open gate its findings. A settled failure outranks the baseline's trouble."""
    ended = sum(bool(run.result) for run in runs)
    for run in runs:
        if not run.result:
            summary = f"interrupted after {count(len(run.candidate), 'sample')}"
            run.obstacle = run.obstacle or Judgement(status="skipped", summary=summary)
            run.obstacle.findings = [found for each in run.candidate for found in each.findings]
            run.result = final_result(policy, run)
            if run.candidate or run.result.status != "skipped":
                report(run)
    results = [run.result for run in runs if run.result]
    if not isinstance(cause, Stop):
        reason = f"It was interrupted after {ended} of {count(len(runs), 'gate')}."
        return Decision("aborted", reason, results)
    unheard = {run.gate.label for run in appeals(policy, runs, timed=True)}
    so_far = Decision(*conclude([each for each in results if each.gate not in unheard]), results)
    return so_far if so_far.verdict == "rejected" else Decision(cause.verdict, str(cause), results)


def _expect_gates(policy: Policy, target: Target, has_baseline: bool) -> None:
    for gate in policy.gates:
        takes_turns = has_baseline and gate.depends_on_host
        expect_gate(gate, target, gate.label, passes=2 if takes_turns else 1)
        if has_baseline and not takes_turns:
            expect_gate(gate, replace(target, role="baseline"), gate.label + ON_BASELINE)


async def _measure_baseline(policy: Policy, ours: Target, theirs: Target, run: GateRun) -> None:
    """Comes just before the candidate's part of each gate, so that both have done the same work.

    A gate that depends on the host takes the candidate's samples here too, in turns.
    """
    from gatekeeper.control.measuring import baseline  # the controller is slow to import

    if run.gate.depends_on_host:
        ours.progress.begin(run.gate.label)
        measuring = measure_in_turns(policy, run, ours, theirs)
    else:
        theirs.progress.begin(run.gate.label + ON_BASELINE)
        measuring = measure_all(run.gate, theirs)
    try:
        run.baseline = await baseline.take(run, measuring)
        if not run.has_ended:
            baseline.require_comparable(policy, [GateRun(run.gate, run.baseline)])
    except Stop as stop:
        run.obstacle = Judgement(status="error", summary=str(stop))
        raise


async def _ask_baseline_again(
    policy: Policy, runs: list[GateRun], target: Target, report: Callable[[GateRun], None]
) -> None:
    from gatekeeper.control.measuring import baseline

    async def ask(run: GateRun) -> None:
        target.progress.begin(f"{run.gate.label}{ON_BASELINE} again")
        await baseline.appeal(policy, run, replace(target, boot_id=1))  # a later look at its speed
        run.result = final_result(policy, run)
        report(run)

    await hear_all(policy, runs, ask)


def _explain(results: list[GateResult], evidence: dict[str, Evidence], url: str) -> None:
    timed = [each for each in results if any(m.interval for m in each.measurements)]
    out.print(*terminal.measurements_report(timed), *terminal.findings_report(results))
    faults = [f for each in results if each.status != "passed" for f in each.findings if f.counts]
    if faults and faults[0].evidence:
        text = printable(reproducer(evidence[faults[0].evidence], url))
        out.print("\n[bold]To reproduce the first[/]")
        print(text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}\n… (--json has all of it)")


def _advise(results: list[GateResult], everything: bool) -> None:
    faults = [f for each in results if each.status != "passed" for f in each.findings if f.counts]
    if any(fault.code in PROTOCOL_FAULTS for fault in faults):
        advice = "A canary excuses a fault wherever the lane's baseline has it too."
        if not everything:
            advice = f"To see every fault, add --all. {advice}"
        out.print(terminal.text(advice, "dim"), soft_wrap=True)


async def _sandbox(policy: Policy, image: str | None) -> Sandbox | NoSandbox:
    if not image or (needs := policy.sandbox_programs) is None:
        return NoSandbox("no image was given with --sandbox")
    from gatekeeper.runtimes.docker.sandbox import find_sandbox  # Docker's client is slow to import

    if isinstance(sandbox := await find_sandbox(None, image, needs), NoSandbox):
        raise Failure(f"--sandbox: {sandbox.reason}.", NO_VERDICT)
    return sandbox


def _settings(entries: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = dict(pairs(entries))
    for name, text in settings.items():
        with suppress(ValueError):
            settings[name] = json.loads(text)
    try:
        return check_client_settings(settings)
    except ValueError as error:
        raise InputError(f"--set: {error}") from None
