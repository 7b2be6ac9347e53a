"""The `gatekeeper` command."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from gatekeeper.cli import (
    check,
    demo,
    inspect,
    lane_commands,
    live_commands,
    pack_commands,
    patch,
    recipe_commands,
    rehearse,
    review_commands,
    run_commands,
    schedule_commands,
    service_commands,
    setup_commands,
    submit,
    token_commands,
)
from gatekeeper.cli.options import BAD_INPUT, Failure, err
from gatekeeper.reports.terminal import text
from gates.common.errors import InputError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 passed, 1 rejected, 2 bad input, 3 inconclusive, 4 no verdict, "
    "5 lane down or degraded.",
)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Set up": [
        demo.demo,
        setup_commands.init,
        setup_commands.doctor,
        service_commands.serve,
        service_commands.router,
        service_commands.stop,
        run_commands.prune,
        setup_commands.leave,
    ],
    "Try a model": [
        check.check,
        inspect.inspect,
        rehearse.rehearse,
        submit.submit,
        run_commands.approve,
        run_commands.cancel,
        patch.patch,
    ],
    "Question a verdict": [
        review_commands.retry,
        review_commands.rejudge,
        review_commands.override,
        review_commands.void,
    ],
    "Look": [
        lane_commands.lanes,
        run_commands.runs,
        run_commands.show,
        run_commands.evidence,
        recipe_commands.recipe,
        recipe_commands.schema,
    ],
    "Live traffic": [
        live_commands.incidents,
        live_commands.flagged,
        live_commands.pin,
        live_commands.unpin,
    ],
    "Mend a lane": [
        lane_commands.rollback,
        lane_commands.recover,
        lane_commands.pause,
        lane_commands.resume,
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)
app.add_typer(schedule_commands.app, name="schedule", rich_help_panel="Set up")
app.add_typer(pack_commands.app, name="pack", rich_help_panel="Set up")
app.add_typer(token_commands.app, name="token", rich_help_panel="Set up")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("lane-gatekeeper"))
        raise typer.Exit


@app.callback()
def gatekeeper(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    """Try a new model on a live inference lane, then promote it or restore the old one."""


def main() -> None:
    try:
        app(prog_name="gatekeeper")
    except (InputError, Failure) as error:
        err.print(text(str(error), "red"))
        sys.exit(error.exit_code if isinstance(error, Failure) else BAD_INPUT)
