"""What the commands share: options, output and exit codes."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python
from rich.console import Console

from gatekeeper.config.file import Config, load_config
from gatekeeper.records.runs import Run
from gates.common.errors import InputError

PASSED, REJECTED, BAD_INPUT, INCONCLUSIVE, NO_VERDICT, DEGRADED = range(6)
_BY_VERDICT = {"passed": PASSED, "rejected": REJECTED, "inconclusive": INCONCLUSIVE}
_WORST_FIRST = (DEGRADED, NO_VERDICT, REJECTED, INCONCLUSIVE, PASSED)

DEFAULT_CONFIG = Path("gatekeeper.yaml")

ConfigFile = Annotated[
    Path, typer.Option("--config", "-c", envvar="GATEKEEPER_CONFIG", help="The config file.")
]
LaneName = Annotated[str | None, typer.Option("--lane", "-l", help="Needed if there are several.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Wait = Annotated[bool, typer.Option("--wait", "-w", help="Follow it, and exit with its verdict.")]
Now = Annotated[bool, typer.Option("--now", help="Do not wait for a maintenance window.")]
Swap = Annotated[
    bool, typer.Option("--swap", help="Take the lane offline, though it has a spare or replicas.")
]
ExpectBaseline = Annotated[
    str | None, typer.Option(metavar="NAME", help="Do nothing if another serves. A name or sha256.")
]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]

# In a pipe or a CI log there is no width to fit, and folded lines defeat grep.
out = Console(highlight=False, width=None if sys.stdout.isatty() else 200)
err = Console(highlight=False, stderr=True, soft_wrap=True)


class Failure(Exception):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code


def read_config(path: Path, secrets: bool = False) -> Config:
    if path == DEFAULT_CONFIG and not path.exists():
        raise InputError(
            f"There is no {path} here. Go to its folder or pass -c FILE. "
            "If you have none yet, `gatekeeper init` writes one."
        )
    return load_config(path, secrets)


Partial = Annotated[
    bool, typer.Option("--partial", help="Allow a pass under less than the lane's policy.")
]


def given(**fields: object) -> dict[str, object]:
    """Returns the fields that are set, since an older controller would refuse new ones."""
    return {name: value for name, value in fields.items() if value}


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def verdict_code(verdict: str | None) -> int:
    return _BY_VERDICT.get(verdict or "", NO_VERDICT)


def exit_code(*runs: Run) -> int:
    codes = {DEGRADED if run.outcome == "degraded" else verdict_code(run.verdict) for run in runs}
    return next(code for code in _WORST_FIRST if code in codes)
