"""Commands for when you disagree with a verdict."""

import json
from contextlib import suppress
from typing import Annotated, Any

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.candidates import pairs
from gatekeeper.cli.following import report_started
from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    ExpectBaseline,
    Now,
    Partial,
    RunId,
    Swap,
    Wait,
    err,
    given,
    out,
    print_json,
    verdict_code,
)
from gatekeeper.cli.submit import PolicyName, policy_fields
from gatekeeper.records.runs import OtherAttempt, Page, Rejudged, Run
from gatekeeper.reports import side_by_side, terminal

Reason = Annotated[str, typer.Option(help="It is recorded with your token's name.")]


def rejudge(
    run_id: RunId,
    policy: PolicyName = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="GATE.SETTING=VALUE", help="Such as decode.min_ratio=0.85."),
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Show what a run's samples come to under another policy. It changes nothing."""
    values: dict[str, Any] = dict(pairs(changes))
    for name, text in values.items():
        with suppress(ValueError):
            values[name] = json.loads(text, parse_constant=str)
    body = policy_fields(policy) | {"changes": values}
    rejudged = Rejudged(**Api.connect(config).post("runs", run_id, "rejudge", body=body))
    if as_json:
        print_json(rejudged)
    else:
        out.print(side_by_side.rejudged_report(rejudged), crop=False)
    raise typer.Exit(verdict_code(rejudged.verdict))


def retry(
    run_id: RunId,
    wait: Wait = False,
    now: Now = False,
    swap: Swap = False,
    partial: Partial = False,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Try an inconclusive canary again, measuring only what it left undecided."""
    api = Api.connect(config)
    body = given(now=now, swap=swap, partial=partial)
    run = Run(**api.post("runs", run_id, "retry", body=body))
    report_started(api, [run], wait, as_json, config)


def override(
    run_id: RunId,
    reason: Reason,
    wait: Wait = False,
    now: Now = False,
    swap: Swap = False,
    expect_baseline: ExpectBaseline = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Promote a canary that was rejected or inconclusive. The lane must have `allow_override`."""
    api, body = Api.connect(config), given(now=now, swap=swap, expect_baseline=expect_baseline)
    if others := Page[OtherAttempt](**api.get("runs", run_id, "attempts")).items:
        (err if as_json else out).print(*terminal.attempts_report(others))
    run = Run(**api.post("runs", run_id, "override", body=body | {"reason": reason}))
    if run.override_sentence:
        (err if as_json else out).print(terminal.text(run.override_sentence, "yellow"))
    report_started(api, [run], wait, as_json, config)


def void(
    run_id: RunId, reason: Reason, as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Keep a spoiled run's samples out of later verdicts. Its own verdict stays."""
    run = Run(**Api.connect(config).post("runs", run_id, "void", body={"reason": reason}))
    if as_json:
        print_json(run)
    else:
        out.print(f"Voided {run.id}. The next attempt is judged without its samples.")
