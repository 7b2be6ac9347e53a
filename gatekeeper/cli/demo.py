"""`gatekeeper demo`."""

import asyncio
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer
from rich.padding import Padding
from rich.text import Text

from gatekeeper.cli.api import Api
from gatekeeper.cli.options import NO_VERDICT, Failure, out
from gatekeeper.common.disk import read_or_make_token
from gatekeeper.config.file import Config, load_config
from gatekeeper.config.values import local_url
from gatekeeper.records.runs import Run
from gatekeeper.reports import figures, side_by_side, terminal
from gatekeeper.simulator import scene
from gatekeeper.simulator.traffic import live_traffic

_INDENT = "     "
_DOING = {
    "preflight": "measuring the baseline, with the lane open",
    "draining": "draining the lane",
    "swapping": "starting the candidate",
    "restoring": "bringing the baseline back",
    "verifying": "verifying the baseline",
}


def demo(
    leave: Annotated[
        bool, typer.Option("--exit", help="End without staying up to browse.")
    ] = False,
) -> None:
    """Judge six candidates on a simulated engine. Needs no Docker and no GPU."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="gatekeeper-demo-") as folder:
        config = load_config(scene.write_config(Path(folder)))
        config.make_state_folder()
        api = Api(local_url(config.listen), read_or_make_token(config.token_file))
        with _controller(config, api):
            out.print(
                "Six candidates want a lane that clients are using. All six fit and boot.\n"
                "The engine is [bold]simulated[/]. The controller, router and gates are real.\n"
            )
            _play(api, local_url(config.lanes[scene.LANE].router.listen))
            if sys.stdout.isatty() and not leave:
                _stay(config, api)


def _play(api: Api, lane_url: str) -> None:
    runs = []
    with live_traffic(lane_url, scene.SERVED_NAME) as tally:
        for number, (pitch, candidate) in enumerate(scene.CANDIDATES.items(), 1):
            title = f"{number}/{len(scene.CANDIDATES)}  {candidate['name']}"
            out.print(Text.assemble((title, "bold"), f"  {pitch}"))
            run = Run(**api.post("lanes", scene.LANE, "candidates", body=candidate))
            runs.append(_watch(api, run, tally))
    out.print(side_by_side.comparison_table(runs), "")
    answered = tally.pop(scene.BASELINE, 0)
    out.print(
        f"Live traffic: {answered} requests answered by the baseline, "
        f"{tally.pop('refused', 0)} refused with Retry-After, {tally.pop('cut', 0)} cut, "
        f"{tally.total()} answered by a candidate."
    )


def _watch(api: Api, run: Run, tally: Counter[str]) -> Run:
    """Shows its gates in one line as they are decided, and then those that it failed."""
    marks: dict[str, Text] = {}
    with out.status("") as spinner:
        for event in api.follow(run.id):
            doing = _DOING.get(event.data.get("phase", "")) or event.data.get("gate")
            if event.type == "gate":
                marks[event.data["gate"]] = terminal.mark(event.data["status"])
            if doing:
                clients = (f"   clients have had {tally[scene.BASELINE]} answers", "dim")
                spinner.update(
                    Text.assemble("   ", Text(" ").join(marks.values()), f" {doing}", clients)
                )
    run = api.run(run.id)
    ending = terminal.verdict_line(run.verdict or "", figures.outcome(run))
    out.print(Text.assemble(_INDENT, Text(" ").join(marks.values()), "  ", ending))
    for result in run.unpassed:
        if result.status != "skipped":
            out.print(Padding.indent(terminal.gate_line(result), len(_INDENT)))
    out.print()
    return run


def _stay(config: Config, api: Api) -> None:
    path = ("lanes", scene.LANE, "schedules", "every-minute")
    api.request("PUT", *path, json={"cron": "* * * * *"})
    api.post("lanes", scene.LANE, "checks")
    out.print(f"\nDashboard: {api.url}\nToken:     {config.token_file.read_text().strip()}")
    out.print(f"CLI:       gatekeeper runs -c {config.path}\nPress Ctrl-C to end the demo.")
    lane_url = local_url(config.lanes[scene.LANE].router.listen)
    with suppress(KeyboardInterrupt), live_traffic(lane_url, scene.SERVED_NAME):
        while True:
            signal.pause()


@contextmanager
def _controller(config: Config, api: Api) -> Iterator[None]:
    from gatekeeper import app

    command = [sys.executable, "-m", "gatekeeper", "serve", "-c", str(config.path)]
    with (log_file := config.folder / "controller.log").open("w") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env=scene.environment(), start_new_session=True
        )
    try:
        while not _serving(api):
            if process.poll() is not None:
                raise Failure(f"The demo's controller failed:\n{log_file.read_text()}", NO_VERDICT)
            time.sleep(0.1)
        yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not leave things behind
        process.kill()  # this lane is about to be deleted, so it need not be restored
        process.wait()
        asyncio.run(app.shut_down(config))


def _serving(api: Api) -> bool:
    with suppress(Failure):
        return api.lanes()[0].state == "serving"
    return False
