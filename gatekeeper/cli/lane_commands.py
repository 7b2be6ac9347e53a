"""Commands about lanes."""

import time
from contextlib import suppress
from pathlib import Path
from threading import Event, Thread
from typing import Annotated

import typer

from gatekeeper.cli.api import Api
from gatekeeper.cli.following import report_started
from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    DEGRADED,
    INCONCLUSIVE,
    PASSED,
    AsJson,
    ConfigFile,
    ExpectBaseline,
    Failure,
    LaneName,
    Swap,
    Wait,
    err,
    given,
    out,
    print_json,
)
from gatekeeper.records.lanes import LaneView
from gatekeeper.records.runs import Run
from gatekeeper.reports import terminal
from gatekeeper.reports.lanes import lane_report

POLL_SECONDS = 0.25
_EXIT_CODES = {
    "serving": PASSED,
    "offline": INCONCLUSIVE,
    "paused": INCONCLUSIVE,
    "down": DEGRADED,
    "degraded": DEGRADED,
}


def lanes(as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show what each lane serves. Exits 5 if one is down or degraded, and 3 if one is closed."""
    views = Api.connect(config).lanes()
    if as_json:
        print_json({"items": views, "next": None})
    else:
        out.print(*map(lane_report, views))
    raise typer.Exit(max((_EXIT_CODES[view.state] for view in views), default=PASSED))


def rollback(
    lane: LaneName = None,
    force: Annotated[bool, typer.Option("--force", help="Cut off requests in flight.")] = False,
    wait: Wait = False,
    swap: Swap = False,
    expect_baseline: ExpectBaseline = None,
    expect_previous: Annotated[
        str | None, typer.Option(metavar="NAME", help="Do nothing unless it goes back to this.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Go back to the previous baseline. Without a spare, the lane is offline while it starts."""
    api, body = Api.connect(config), given(force=force, swap=swap)
    body |= given(expect_baseline=expect_baseline, expect_previous=expect_previous)
    run = Run(**api.post("lanes", api.choose_lane(lane), "rollback", body=body))
    report_started(api, [run], wait, as_json, config)


def recover(
    lane: LaneName = None, as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Start the baseline, or restart one that hangs. Then verify it and open the lane."""
    api, is_over = Api.connect(config), Event()
    progress = Thread(
        target=_print_steps, args=(api, lane := api.choose_lane(lane), is_over), daemon=True
    )
    progress.start()
    try:
        with err.status("recovering, which may take as long as the engine needs to start"):
            view = _act("recover", lane, config)
    finally:
        is_over.set()
    _show(view, as_json)
    raise typer.Exit(DEGRADED if view.state == "degraded" else 0)


def pause(
    lane: LaneName = None, as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """Stop admitting requests until `resume`, whatever runs do meanwhile."""
    _show(_act("pause", lane, config), as_json)


def resume(
    lane: LaneName = None, as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG
) -> None:
    """End a pause."""
    _show(_act("resume", lane, config), as_json)


def _print_steps(api: Api, lane: str, is_over: Event) -> None:
    started, shown = time.monotonic(), 0
    while not is_over.wait(POLL_SECONDS):
        with suppress(Failure):  # the recovery's own request says what is wrong
            for step in LaneView(**api.get("lanes", lane)).recovery[shown:]:
                err.print(terminal.text(f"{terminal.clock(time.monotonic() - started)} {step}"))
                shown += 1


def _act(verb: str, lane: str | None, config: Path) -> LaneView:
    api = Api.connect(config)
    return LaneView(**api.post("lanes", api.choose_lane(lane), verb))


def _show(view: LaneView, as_json: bool) -> None:
    if as_json:
        print_json(view)
    else:
        out.print(lane_report(view))
