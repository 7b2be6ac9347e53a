"""Shows runs as they go, and exits with their verdict."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import typer
from rich.console import Console

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import NO_VERDICT, Failure, err, exit_code, out, print_json
from gatekeeper.cli.patch import offer_patch_after
from gatekeeper.records.runs import Event, Run
from gatekeeper.reports import figures, side_by_side, terminal
from gatekeeper.reports.comparison import MAX_COMPARED, Comparison
from gatekeeper.reports.ranking import rank
from gatekeeper.reports.trade_offs import recommendation


def follow_all(api: Api, runs: Sequence[Run], console: Console) -> Iterator[Run]:
    """Yields each run once it has ended. Those that share an outage are followed as one."""
    batches = [runs] if _share_an_outage(runs) else [[run] for run in runs]
    for batch in batches:
        for run in batch:
            console.print(terminal.text(f"{run.title}: {run.kind} {run.id}", "bold"))
        with console.status("waiting") as spinner:
            for event in _events(api, [run.id for run in batch]):
                if line := terminal.event_line(event, batch[0].created_at.timestamp()):
                    console.print(line, soft_wrap=True)
                if doing := event.data.get("phase") or event.data.get("gate"):
                    spinner.update(terminal.text(doing))
        yield from (api.run(run.id) for run in batch)


def _share_an_outage(runs: Sequence[Run]) -> bool:
    return all(run.tuning and run.tuning.together and run.tuning == runs[0].tuning for run in runs)


def _events(api: Api, unfinished: list[str]) -> Iterator[Event]:
    """Follows the run whose turn it is. What happens to the lane is among each run's events."""
    current, last, told = unfinished[0], 0, None
    while unfinished:
        for event in api.follow(current, last):
            last, is_end = event.id, event.data.get("phase") == "done"
            if event.data != told and not (is_end and len(unfinished) > 1):
                yield event
            told = event.data
            if (turn := event.data.get("turn", current)) != current and turn in unfinished:
                current = turn
                break
        else:
            unfinished.remove(current)
            current = unfinished[0] if unfinished else current


def report_started(api: Api, runs: Sequence[Run], wait: bool, as_json: bool, config: Path) -> None:
    if wait:
        try:
            is_brief = as_json or (len(runs) > 1 and _share_an_outage(runs))
            ended = follow_all(api, runs, err if as_json else out)
            runs = list(ended if is_brief else map(_report, ended))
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
    else:
        _compare(api, runs)
    if wait and not as_json:
        offer_patch_after(runs[-1], config)
    if wait:
        raise typer.Exit(exit_code(*runs))


def _report(run: Run) -> Run:
    out.print("", terminal.run_report(run), crop=False)
    passed = (run.kind, run.verdict) == ("canary", "passed")
    passed = passed and run.outcome in ("restored", "untouched")
    if passed and run.caution:
        out.print(terminal.text(f"{run.caution} Approving it takes --partial.", "yellow"))
    elif passed and not (run.system_prompt or run.hook):
        out.print(f"To promote it: gatekeeper approve {run.id} --wait")
    out.print()
    return run


def _compare(api: Api, runs: Sequence[Run]) -> None:
    if len(runs) > 1:
        out.print("", side_by_side.comparison_table(runs), "")
    if runs[0].tuning:
        out.print(side_by_side.ranking_report(rank(runs)))
    if advice := _advice(api, runs):
        ids = " ".join(run.id for run in runs[:MAX_COMPARED])
        out.print(terminal.text(advice, "bold"), soft_wrap=True)
        out.print(f"For the details: gatekeeper show {ids}", soft_wrap=True)


def _advice(api: Api, runs: Sequence[Run]) -> str:
    """Asks the controller, which knows what has happened to the lane during the wait."""
    if not 1 < len(runs) <= MAX_COMPARED:
        return recommendation(runs)
    return Comparison(**api.get("comparison", run=[run.id for run in runs])).recommendation
