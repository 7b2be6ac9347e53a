"""Shows runs as they go, and exits with their verdict."""

from collections.abc import Sequence
from pathlib import Path

import typer
from rich.console import Console

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import NO_VERDICT, Failure, err, exit_code, out, print_json
from gatekeeper.cli.patch import offer_patch_after
from gatekeeper.records.runs import Run
from gatekeeper.reports import figures, side_by_side, terminal
from gatekeeper.reports.ranking import rank


def follow(api: Api, run: Run, console: Console) -> Run:
    console.print(terminal.text(f"{run.title}: {run.kind} {run.id}", "bold"))
    with console.status("waiting") as spinner:
        for event in api.follow(run.id):
            if line := terminal.event_line(event, run.created_at.timestamp()):
                console.print(line, soft_wrap=True)
            if doing := event.data.get("phase") or event.data.get("gate"):
                spinner.update(terminal.text(doing))
    return api.run(run.id)


def report_started(api: Api, runs: Sequence[Run], wait: bool, as_json: bool, config: Path) -> None:
    if wait:
        try:
            runs = [_follow_and_report(api, run, as_json) for run in runs]
        except KeyboardInterrupt:
            ids = " ".join(run.id for run in runs)
            raise Failure(f"It goes on. To end it: gatekeeper cancel {ids}", NO_VERDICT) from None
    if as_json:
        ranked = {"ranking": rank(runs)} if wait and runs[0].tuning else {}
        print_json(runs[0] if len(runs) == 1 else {"items": runs, "next": None, **ranked})
    elif not wait:
        for run in runs:
            start = f" It starts {figures.ago(run.not_before)}." if run.not_before else ""
            hint = f"Follow it with: gatekeeper show {run.id} --wait"
            out.print(terminal.text(f"Queued {run.kind} {run.id} ({run.title}).{start} {hint}"))
    elif runs[0].tuning:
        out.print(side_by_side.ranking_report(rank(runs)))
    elif len(runs) > 1:
        out.print(side_by_side.comparison_table(runs))
    if wait and not as_json:
        offer_patch_after(runs[-1], config)
    if wait:
        raise typer.Exit(exit_code(*runs))


def _follow_and_report(api: Api, run: Run, as_json: bool) -> Run:
    run = follow(api, run, err if as_json else out)
    if not as_json:
        out.print("", terminal.run_report(run))
        passed = (run.kind, run.verdict) == ("canary", "passed")
        passed = passed and run.outcome in ("restored", "untouched")
        if passed and run.caution:
            out.print(terminal.text(f"{run.caution} Approving it takes --partial.", "yellow"))
        elif passed and not (run.system_prompt or run.hook):
            out.print(f"To promote it: gatekeeper approve {run.id} --wait")
        out.print()
    return run
