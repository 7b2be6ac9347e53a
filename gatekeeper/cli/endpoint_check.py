"""`gatekeeper check URL`: the gates alone, against any server."""

import json
import re
from contextlib import suppress
from typing import Any

import httpx

from gatekeeper.cli.candidates import pairs
from gatekeeper.cli.options import NO_VERDICT, Failure, err, out, print_json, verdict_code
from gatekeeper.config.values import check_client_settings
from gatekeeper.reports import terminal
from gatekeeper.reports.figures import printable
from gatekeeper.secrets import Redactor
from gates.checks.reproducer import reproducer
from gates.client.endpoint import Endpoint, EndpointError, KeyRefused, NoAnswer, ServedModel
from gates.common.errors import InputError, suggest
from gates.judging import GateRun
from gates.policy import Policy
from gates.results import PROTOCOL_FAULTS, Evidence, GateResult
from gates.runner import run_gates
from gates.sandbox import NoSandbox, Sandbox
from gates.target import Target
from gates.verdict import decide

MAX_SHOWN = 3000


async def check_endpoint(
    url: str,
    policy: Policy,
    model: str | None,
    key: str | None,
    settings: list[str] | None,
    everything: bool,
    sandbox_image: str | None,
    as_json: bool,
) -> int:
    if key and not (key.isascii() and key.isprintable()):
        raise InputError("--api-key holds characters that a key cannot have.")
    redactor, console = Redactor(), err if as_json else out
    redactor.add(key)
    evidence: dict[str, Evidence] = {}

    def keep(exchange: Evidence) -> str:
        evidence[link := str(len(evidence) + 1)] = Evidence(**redactor.data(exchange.model_dump()))
        return link

    def masked(result: GateResult) -> GateResult:
        return GateResult(**redactor.data(result.model_dump()))

    def report(run: GateRun) -> None:
        spinner.update(terminal.text(run.gate.label))
        if run.result:
            console.print(terminal.gate_line(masked(run.result)), soft_wrap=True)

    runs, client_settings = [GateRun(gate) for gate in policy.gates], _settings(settings)
    async with Endpoint(_base(url), key) as endpoint:
        served = await _choose_model(endpoint, model, redactor)
        target = Target(
            endpoint,
            served.name,
            served.context,
            timeout=policy.request_timeout,
            client_settings=client_settings,
            keep=keep,
            version=await endpoint.version(),
            sandbox=await _sandbox(policy, sandbox_image),
        )
        shown = redactor.text(endpoint.url)
        engine = f", engine {target.version}" if target.version else ""
        console.print(terminal.text(f"{target.model} at {shown}{engine}\n", "bold"))
        with console.status("starting") as spinner:
            await run_gates(policy, runs, target, report, exhaustive=everything)
    decision = decide(policy, runs)
    verdict, reason = decision.verdict, redactor.text(decision.reason)
    results = [masked(each) for each in decision.results]
    for result in results[len(runs) :]:
        console.print(terminal.gate_line(result), soft_wrap=True)
    if as_json:
        facts = {"url": shown, "model": target.model, "verdict": verdict, "reason": reason}
        print_json(
            facts | {"policy": {"sha256": policy.sha256}, "gates": results, "evidence": evidence}
        )
    else:
        _explain(results, evidence, shown, everything)
        out.print("", terminal.verdict_line(verdict, reason), sep="\n", soft_wrap=True)
    return verdict_code(verdict)


def _explain(
    results: list[GateResult], evidence: dict[str, Evidence], url: str, everything: bool
) -> None:
    timed = [each for each in results if any(m.interval for m in each.measurements)]
    out.print(*terminal.measurements_report(timed), *terminal.findings_report(results))
    faults = [f for each in results if each.status != "passed" for f in each.findings if f.counts]
    if faults and faults[0].evidence:
        text = printable(reproducer(evidence[faults[0].evidence], url))
        out.print("\n[bold]To reproduce the first[/]")
        print(text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}\n… (--json has all of it)")
    if any(fault.code in PROTOCOL_FAULTS for fault in faults):
        advice = "A canary excuses a fault wherever the lane's baseline has it too."
        if not everything:
            advice = f"To see every fault, add --all. {advice}"
        out.print(terminal.text(advice, "dim"), soft_wrap=True)


async def _choose_model(endpoint: Endpoint, wanted: str | None, redactor: Redactor) -> ServedModel:
    try:
        served = {model.name: model for model in await endpoint.models()}
    except KeyRefused as error:
        raise Failure(redactor.text(f"{error}. Give it with --api-key."), NO_VERDICT) from None
    except EndpointError as error:
        if not wanted or isinstance(error, NoAnswer):
            raise Failure(redactor.text(f"{error}. Check the URL."), NO_VERDICT) from None
        return ServedModel(wanted, None, None)  # some servers list no models
    if wanted and wanted not in served:
        raise InputError(f"--model: '{wanted}' is not served there. {suggest(wanted, served)}")
    return served[wanted] if wanted else next(iter(served.values()))


async def _sandbox(policy: Policy, image: str | None) -> Sandbox | NoSandbox:
    if not image or (needs := policy.sandbox_programs) is None:
        return NoSandbox("no image was given with --sandbox")
    from gatekeeper.runtimes.docker.sandbox import find_sandbox  # Docker's client is slow to import

    if isinstance(sandbox := await find_sandbox(None, image, needs), NoSandbox):
        raise Failure(f"--sandbox: {sandbox.reason}.", NO_VERDICT)
    return sandbox


def _base(url: str) -> str:
    """Returns a server's base URL, which people paste with or without a scheme or a path."""
    whole = re.sub(r"/(chat/completions|models)/?$", "", url if "://" in url else f"http://{url}")
    with suppress(httpx.InvalidURL):
        parts = httpx.URL(whole)
        if parts.scheme in ("http", "https") and parts.host and (parts.port or 0) < 65536:
            return whole
    raise InputError(f"'{url}' is not a server's URL. Write it like http://127.0.0.1:8000.")


def _settings(entries: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = dict(pairs(entries))
    for name, text in settings.items():
        with suppress(ValueError):
            settings[name] = json.loads(text)
    try:
        return check_client_settings(settings)
    except ValueError as error:
        raise InputError(f"--set: {error}") from None
