"""`gatekeeper patch`, and the patch that other commands end with."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gatekeeper.cli.options import DEFAULT_CONFIG, ConfigFile, LaneName, err, read_config
from gatekeeper.config.file import Config, choose_lane
from gatekeeper.recipes.formats.compose import Project
from gatekeeper.records.runs import Run
from gatekeeper.reports.figures import printable
from gatekeeper.reports.terminal import text
from gates.common.errors import InputError
from gates.common.units import listing

if TYPE_CHECKING:
    from gatekeeper.setup.patch.search import Patch

Apply = Annotated[bool, typer.Option("--apply", help="Change the Compose and .env files.")]


def patch(lane: LaneName = None, apply: Apply = False, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Show the smallest change that puts the lane's promotions into your Compose files."""
    settings = read_config(config)
    name = choose_lane(lane, list(settings.lanes))
    if not (found := _find(settings, name)):
        raise InputError(f"Compose did not start {name}. `gatekeeper recipe` prints what serves.")
    if not (found.files or found.left or found.theirs):
        err.print("Your files say what serves.")
    _show(found, settings, name, apply)
    raise typer.Exit(bool(found.left))


def offer_patch(config: Config, name: str, apply: bool = False) -> None:
    """Ends a command that has changed what serves. That has worked, whatever comes of this."""
    try:
        if (found := _find(config, name)) and (found.files or found.left):
            err.print("\nYour Compose files no longer say what serves:")
            _show(found, config, name, apply)
    except InputError as error:
        err.print(text(f"Your Compose files may be out of date. {error}", "yellow"))


def offer_patch_after(run: Run, config: Path) -> None:
    """Offers it after a promotion or a rollback, if the lane's config is on this machine."""
    recipe = run.baseline.recipe if run.baseline else None
    if run.outcome == "promoted" and recipe and Project.of(recipe):
        with suppress(InputError):
            if run.lane in (settings := read_config(config)).lanes:
                offer_patch(settings, run.lane)


def _find(config: Config, name: str) -> "Patch | None":
    from gatekeeper.setup.patch.lane import patch_for_lane  # the controller is slow to import

    return patch_for_lane(config, name)


def _show(found: "Patch", config: Config, name: str, apply: bool) -> None:
    print(printable(found.diff.replace("\r\n", "\n")), end="", flush=True)
    if found.files and apply:
        backups = found.apply(config.make_state_folder())
        changed = listing(path.name for path in found.files)
        restart = "The next `compose up` may restart the engine once, so run it at a quiet time."
        err.print(text(f"Changed {changed}. {restart}"))
        if backups:
            err.print(text(f"The backup is in {os.path.relpath(backups)}."), soft_wrap=True)
    elif found.files:
        words = ["gatekeeper patch --apply"]
        if len(config.lanes) > 1:
            words.append(f"-l {name}")
        if config.path != DEFAULT_CONFIG:
            words.append(f"-c {config.path}")
        err.print(text(f"To make this change: {' '.join(words)}"))
    if found.left:
        left = f"No edit was found for {', '.join(found.left)}. Copy that from `gatekeeper recipe`."
        err.print(text(left, "yellow"))
    if found.overridden:
        names = ", ".join(found.overridden)
        err.print(text(f"Your shell sets {names}, which overrides the files. Unset it.", "yellow"))
    if found.theirs:
        names = ", ".join(found.theirs)
        err.print(text(f"No run gave them their {names}, so those differences stay."))
