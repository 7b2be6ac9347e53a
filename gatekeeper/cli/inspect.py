"""`gatekeeper inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from gatekeeper.cli.options import PASSED, REJECTED, AsJson, out, print_json
from gatekeeper.reports import terminal
from gates.checks.recordings import read_recordings
from gates.common.units import count


def inspect(
    file: Annotated[Path, typer.Argument(help="One recorded exchange as JSON, or one to a line.")],
    hazards: Annotated[bool, typer.Option("--hazards", help="Judge shell commands too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Judge recorded replies, offline. Exits 1 if any has a fault."""
    judged = [(each, each.findings(hazards)) for each in read_recordings(file)]
    faulty = [each for each, findings in judged if any(finding.counts for finding in findings)]
    if as_json:
        shown = {"code", "severity", "message"}
        print_json(
            [
                {"id": e.id, "findings": [f.model_dump(include=shown) for f in found]}
                for e, found in judged
            ]
        )
    else:
        for each, findings in judged:
            status = "warning" if findings else "passed"
            if each in faulty:
                status = "failed"
            out.print(terminal.mark(status), terminal.text(str(each.id or each.place)))
            for finding in findings:
                out.print(terminal.text(f"    {finding.code}: {finding.message}"), soft_wrap=True)
        out.print(f"\n{len(faulty)} of {count(len(judged), 'exchange')} with a fault.")
    raise typer.Exit(REJECTED if faulty else PASSED)
