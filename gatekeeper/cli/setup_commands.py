"""`gatekeeper init` and `gatekeeper doctor`."""

import asyncio
import os
from typing import Annotated

import typer

from gatekeeper.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, out, print_json, read_config
from gatekeeper.reports import terminal
from gatekeeper.runtimes.base import RuntimeFailure
from gates.common.errors import InputError


def init(
    container: Annotated[str | None, typer.Argument(help="Needed if several engines run.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace files that exist.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Write a config, a policy and systemd units for an engine that is running in Docker."""
    from gatekeeper.setup.init import adopt
    from gatekeeper.setup.survey import survey

    host = os.environ.get("DOCKER_HOST")
    try:
        found = survey(container, None)
        adoption = asyncio.run(adopt(found, config, host if host and "unix:" in host else None))
        if not force and (present := [path for path in adoption.files if path.exists()]):
            raise InputError(f"{present[0]} exists. To replace it, add --force.")
        for path, text in adoption.files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
    except (RuntimeFailure, OSError) as failure:
        raise InputError(str(failure)) from None
    written = ", ".join(os.path.relpath(path) for path in adoption.files)
    for line in (
        f"Found {found.recipe.args.model} in {found.name}. Wrote {written}.",
        *adoption.advice,
    ):
        out.print(terminal.text(f"{line}\n"), soft_wrap=True)
    out.print("Next: gatekeeper serve   and then: gatekeeper submit MODEL --wait")


def doctor(as_json: AsJson = False, config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Check Docker, GPUs, ports, keys, the baseline and its clients. Exits 1 on a failure."""
    from gatekeeper.setup.doctor import examine

    found = asyncio.run(examine(read_config(config, secrets=True)))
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
