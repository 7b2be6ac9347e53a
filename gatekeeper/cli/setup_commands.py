"""`gatekeeper init`, `doctor` and `leave`. Their heavy imports wait until they are needed."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from gatekeeper.cli.options import (
    DEFAULT_CONFIG,
    DEGRADED,
    NO_VERDICT,
    AsJson,
    ConfigFile,
    Failure,
    LaneName,
    out,
    print_json,
    read_config,
)
from gatekeeper.cli.patch import Apply, offer_patch
from gatekeeper.cli.progress import showing
from gatekeeper.common.disk import state_folder
from gatekeeper.config.file import STATE, Config, choose_lane
from gatekeeper.reports import terminal
from gatekeeper.runtimes.base import RuntimeFailure
from gates.common.errors import InputError
from gates.common.progress import Progress

T = TypeVar("T")

Yes = Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask first.")]


class _Unfinished(Failure):
    """A move that a controller has to finish, for which it needs the config."""


def init(
    container: Annotated[str | None, typer.Argument(help="Needed if several engines run.")] = None,
    keep_port: Annotated[
        bool, typer.Option("--keep-port", help="Restart the engine, and give the router its port.")
    ] = False,
    apply: Apply = False,
    yes: Yes = False,
    force: Annotated[
        bool, typer.Option("--force", help="Adopt it again. Your settings for it stay.")
    ] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Write a config, a policy and systemd units for an engine that is running in Docker."""
    from gatekeeper.control.lane.journal import has_left
    from gatekeeper.setup import moving
    from gatekeeper.setup.files import back_up
    from gatekeeper.setup.init import LANE, adopt, files_of, keep_settings
    from gatekeeper.setup.survey import survey

    earlier = None
    with suppress(InputError):
        earlier = read_config(config)
    is_returning = earlier and any(has_left(earlier.lane_folder(name)) for name in earlier.lanes)
    present = [path for path in files_of(config) if os.path.exists(path)]
    if present and not (force or is_returning):
        raise InputError(f"{present[0]} exists. To replace it, add --force.")
    host, progress = os.environ.get("DOCKER_HOST", ""), Progress()
    try:
        found = survey(container, None)
        _say(f"Found {found.recipe.args.model} in {found.name}. Asking it for some tool calls.")
        adopting = adopt(found, config, host if "unix:" in host else None, keep_port, progress)
        adoption = asyncio.run(_with_progress(progress, adopting))
        name = LANE
        if known := _lane_of(earlier, found.name):
            keep_settings(adoption, config, name := known)
        elif present and not force:
            raise InputError(f"{config} has no lane for {found.name}. To replace it, add --force.")
        if adoption.restart:
            _announce(adoption.restart, yes)
        if present:
            state = earlier.make_state_folder() if earlier else state_folder(config.parent / STATE)
            if backups := back_up(adoption.files, state):
                _say(f"The backup of your files is in {os.path.relpath(backups)}.")
        with _written(adoption.files):
            settings = read_config(config)
            moving.require_adoptable(settings, name)
            if adoption.restart:
                _move(moving.keep_port(settings, name, found.host_as_published, _say))
                _say(f"Verified. Clients stay at {settings.lanes[name].router.url}.")
            moving.come_back(settings, name)
    except (RuntimeFailure, OSError) as failure:
        raise InputError(str(failure)) from None
    _say(f"Wrote {', '.join(os.path.relpath(path) for path in adoption.files)}.")
    for line in adoption.advice:
        _say(f"\n{line}")
    if adoption.restart:
        offer_patch(settings, name, apply)
    out.print("\nNext: gatekeeper serve   and then: gatekeeper submit MODEL --wait")


def doctor(
    quick: Annotated[bool, typer.Option("--quick", help="Do not try the policy's gates.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Check Docker, GPUs, ports, keys, the baseline and its clients. Exits 1 on a failure."""
    from gatekeeper.setup.doctor import examine

    settings, progress = read_config(config, secrets=True), Progress()
    found = asyncio.run(_with_progress(progress, examine(settings, quick, progress)))
    if as_json:
        print_json({"items": found})
    else:
        rows = [
            [
                terminal.mark(each.status) + f" {each.check}",
                terminal.text(f"{each.detail}\n{each.fix}".strip()),
            ]
            for each in found
        ]
        out.print(terminal.table("check", "finding, and its fix", rows=rows))
    raise typer.Exit(any(each.status == "failed" for each in found))


def leave(
    lane: LaneName = None,
    apply: Apply = False,
    yes: Yes = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Give a lane back: its engine restarts on the clients' port, with no router."""
    from gatekeeper.setup import moving

    settings = read_config(config, secrets=True)
    name = choose_lane(lane, list(settings.lanes))
    _move(moving.leave(settings, name, _say, lambda restart: _announce(restart, yes)))
    offer_patch(settings, name, apply)
    rows = [[str(place), holds] for place, holds in moving.left_on_disk(settings)]
    out.print(*terminal.section("left on disk", "holds", rows=rows))


def _lane_of(config: Config | None, container: str) -> str | None:
    for name, lane in config.lanes.items() if config else ():
        if lane.runtime.kind == "docker" and lane.runtime.container == container:
            return name
    return None


def _say(line: str) -> None:
    out.print(terminal.text(line), soft_wrap=True)


def _announce(restart: str, yes: bool) -> None:
    _say(restart)
    if sys.stdin and sys.stdin.isatty() and not yes and not typer.confirm("Go ahead?"):
        raise InputError("Nothing has changed.")


async def _with_progress(progress: Progress, work: Awaitable[T]) -> T:
    async with showing(progress):
        return await work


def _move(work: Coroutine[Any, Any, None]) -> None:
    from gatekeeper.control.flows.moving import NotMoved

    try:
        asyncio.run(work)
    except NotMoved as failure:
        kind = _Unfinished if failure.is_unfinished else Failure
        raise kind(str(failure), DEGRADED if failure.is_degraded else NO_VERDICT) from None


@contextmanager
def _written(files: dict[Path, str]) -> Iterator[None]:
    """Writes them, and puts back what was there if the command fails."""
    before = {path: path.read_bytes() for path in files if path.exists()}
    try:
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        yield
    except _Unfinished:
        raise
    except (InputError, Failure):
        for path in files:
            if path in before:
                path.write_bytes(before[path])
            else:
                path.unlink(missing_ok=True)
        raise
