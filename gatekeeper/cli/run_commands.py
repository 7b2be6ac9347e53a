"""Commands about runs."""

from typing import Annotated, Literal

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.following import follow_all, report_started
from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    ConfigFile,
    ExpectBaseline,
    LaneName,
    Now,
    Partial,
    RunId,
    Swap,
    Wait,
    err,
    exit_code,
    given,
    out,
    print_json,
)
from gatekeeper.records.runs import Kind, OtherAttempt, Page, Ranking, Run
from gatekeeper.reports import side_by_side, terminal
from gatekeeper.reports.comparison import Comparison
from gatekeeper.reports.figures import printable
from gatekeeper.reports.junit import junit
from gatekeeper.reports.markdown import comparison_markdown, markdown
from gates.checks.reproducer import reproducer
from gates.common.errors import InputError
from gates.common.units import count
from gates.results import Evidence, Verdict

Format = Literal["text", "markdown", "json", "junit"]


def runs(
    lane: LaneName = None,
    kind: Kind | None = None,
    verdict: Verdict | None = None,
    search: Annotated[str | None, typer.Option(help="In a name, a model or a reason.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=200)] = 20,
    after: Annotated[str | None, typer.Option(help="The `next` of the page before.")] = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """List runs, the newest first."""
    query = {"lane": lane, "kind": kind, "verdict": verdict, "limit": limit, "after": after}
    page = Page[Run].model_validate(Api.connect(config).get("runs", q=search, **query))
    if as_json:
        print_json(page)
        return
    out.print(terminal.runs_table(page.items) if page.items else "No runs.")
    if page.next:
        out.print(f"For older runs, add: --after {page.next}")


def show(
    run_ids: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Each a run's id, or the start of it.")
    ],
    wait: Wait = False,
    form: Annotated[Format, typer.Option("--format", "-f")] = "text",
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Report on a run, or compare several, as text, Markdown or JSON. One also as JUnit XML."""
    api, form = Api.connect(config), "json" if as_json else form
    if form == "junit" and len(run_ids) > 1:
        raise InputError("--format junit is for one run. Show each run by itself.")
    found = [api.run(run_id) for run_id in run_ids]
    if wait:
        found = list(follow_all(api, found, out if form == "text" else err))
    if len(found) == 1:
        _show_one(api, found[0], form)
    else:
        _show_comparison(Comparison(**api.get("comparison", run=[run.id for run in found])), form)
    raise typer.Exit(exit_code(*found) if wait else 0)


def _show_one(api: Api, run: Run, form: Format) -> None:
    if form == "text":
        out.print(terminal.run_report(run), crop=False)
        if run.kept and not run.kept.ended:
            out.print(terminal.text(f"It is kept up. Try it: {run.kept.request}"), soft_wrap=True)
        if run.tuning:
            ranking = Ranking(**api.get("runs", run.id, "ranking"))
            out.print("", side_by_side.ranking_report(ranking))
    elif form == "json":
        print_json(run)
    elif form == "markdown":
        print(markdown(run, Comparison(**api.get("comparison", run=[run.id]))), end="")
    else:
        print(junit(run), end="")


def _show_comparison(comparison: Comparison, form: Format) -> None:
    if form == "text":
        out.print(side_by_side.comparison_report(comparison))
    elif form == "json":
        print_json(comparison)
    else:
        print(comparison_markdown(comparison), end="")


def evidence(
    link: Annotated[str, typer.Argument(help="The link in a finding, or a run's engine_log.")],
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Print a finding's reproducer, ready to post upstream, or an engine's log."""
    document = Api.connect(config).get("evidence", link.rpartition("/")[2])
    if as_json:
        print_json(document)
    elif "log" in document:
        print(printable(document["log"]))
    else:
        print(printable(reproducer(Evidence(**document))), end="")


def prune(
    older_than: Annotated[str, typer.Option(help="An age, such as 90d.")],
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Delete old requests, replies and engine logs. Runs, verdicts and samples stay."""
    answer = Api.connect(config).post("evidence", "prune", body={"older_than": older_than})
    if as_json:
        print_json(answer)
    else:
        out.print(f"Deleted {count(answer['pruned'], 'piece')} of evidence.")


def approve(
    run_id: RunId,
    wait: Wait = False,
    now: Now = False,
    swap: Swap = False,
    partial: Partial = False,
    expect_baseline: ExpectBaseline = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Promote a canary that passed. Without a spare, the lane is offline while it starts."""
    api = Api.connect(config)
    if others := Page[OtherAttempt](**api.get("runs", run_id, "attempts")).items:
        (err if as_json else out).print(*terminal.attempts_report(others))
    body = given(now=now, swap=swap, partial=partial, expect_baseline=expect_baseline)
    run = Run(**api.post("runs", run_id, "approve", body=body))
    report_started(api, [run], wait, as_json, config)


def cancel(
    run_ids: Annotated[list[str], typer.Argument(metavar="RUN...")],
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """End runs early. The baseline is restored if it was stopped."""
    api = Api.connect(config)
    # The last first, or each would start just as the one before it was cancelled.
    cancelled = [Run(**api.post("runs", run_id, "cancel")) for run_id in reversed(run_ids)]
    if as_json:
        print_json(cancelled[0] if len(cancelled) == 1 else {"items": cancelled, "next": None})
        return
    for run in cancelled:
        hint = (
            "" if run.phase == "done" else f" Follow its end with: gatekeeper show {run.id} --wait"
        )
        what = "Ended the trial of" if run.kept else "Cancelled"
        out.print(f"{what} {run.id}.{hint}")
