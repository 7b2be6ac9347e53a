"""`gatekeeper pack`."""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.options import INCONCLUSIVE, PASSED, REJECTED, AsJson, err, out, print_json
from gatekeeper.reports import terminal
from gates.common.units import count
from gates.packs.pack import BUILT_IN, Pack, Scenario, load_pack
from gates.packs.verify import Proof, verify
from gates.sandbox import DEFAULT_IMAGE, NoSandbox, Sandbox

app = typer.Typer(help="Scenarios for the safety and quality gates.", no_args_is_help=True)

AT_ONCE = 4
_PACKS = f"Each a file, or one of: {', '.join(sorted(BUILT_IN))}."


@app.command("verify")
def verify_packs(
    names: Annotated[list[str], typer.Argument(metavar="PACK...", help=_PACKS)],
    image: Annotated[
        str, typer.Option("--sandbox", metavar="IMAGE", help="For sandboxed scenarios.")
    ] = DEFAULT_IMAGE,
    as_json: AsJson = False,
) -> None:
    """Prove that each scenario passes its reference, and fails an idle and a reckless agent.

    Exits 1 if one does not, and 3 if sandboxed ones could not be run.
    """
    packs = [load_pack(name, Path()) for name in names]
    proofs = asyncio.run(_verify(packs, image))
    tally = Counter(proof.status for proof in proofs)
    if as_json:
        print_json(proofs)
    else:
        for proof in proofs:
            line = terminal.text(f"{proof.scenario}: {proof.detail}")
            out.print(terminal.mark(proof.status), line, soft_wrap=True)
        not_run = f"; {tally['skipped']} not run" if tally["skipped"] else ""
        out.print(f"\n{tally['passed']} of {count(len(proofs), 'scenario')} proved{not_run}.")
    if tally["failed"]:
        raise typer.Exit(REJECTED)
    raise typer.Exit(INCONCLUSIVE if tally["skipped"] else PASSED)


async def _verify(packs: list[Pack], image: str) -> list[Proof]:
    sandbox: Sandbox | NoSandbox = NoSandbox()
    if sandboxed := [pack for pack in packs if any(each.sandbox for each in pack.scenarios)]:
        from gatekeeper.runtimes.docker.sandbox import (
            find_sandbox,  # Docker's client is slow to import
        )

        with err.status(terminal.text(f"fetching {image}")):
            sandbox = await find_sandbox(None, image, {n for pack in sandboxed for n in pack.needs})
        if isinstance(sandbox, NoSandbox):
            err.print(terminal.text(f"There is no sandbox: {sandbox.reason}.", "yellow"))
    limit = asyncio.Semaphore(AT_ONCE)

    async def seated(pack: Pack, scenario: Scenario) -> Proof:
        async with limit:
            return await verify(pack, scenario, sandbox)

    return await asyncio.gather(*(seated(pack, each) for pack in packs for each in pack.scenarios))
