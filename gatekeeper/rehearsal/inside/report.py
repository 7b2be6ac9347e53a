"""The job that the rehearsal was given, and the report that it leaves."""

from __future__ import annotations

import json
import os
import sys
import traceback
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

ENDED = "[lane-gatekeeper: the rehearsal has ended]"

facts: dict[str, Any] = {}


def folder() -> Path:
    return Path(os.environ["GATEKEEPER_JOB"])


@cache
def job() -> Any:
    return json.loads((folder() / "job.json").read_text())


def finish() -> NoReturn:
    """Writes the report and leaves at once, since vLLM would wait for an engine core."""
    (folder() / "report.json").write_text(json.dumps(facts))
    print(ENDED, file=sys.stderr, flush=True)
    os._exit(0)


def finish_with(error: BaseException) -> NoReturn:
    """Reports an exception, with where it was raised and what led to it."""
    traceback.print_exception(type(error), error, error.__traceback__)
    message = str(error.args[0]) if isinstance(error, KeyError) and error.args else str(error)
    if type(error).__name__ == "ValidationError" and hasattr(error, "errors"):  # pydantic's
        first = error.errors()[0]
        error = first.get("ctx", {}).get("error")
        if isinstance(error, BaseException):
            message = str(error)
        else:
            message = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
            facts["stop"] = {"message": message, "kinds": ["ValueError"], "module": "vllm.config"}
            finish()
    modules = [
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    facts["stop"] = {"message": message, "kinds": _kinds(error), "module": (modules or [""])[-1]}
    finish()


def _kinds(error: BaseException | None) -> list[str]:
    """Names the built-in class of an exception, and of each that it was raised from."""
    kinds: list[str] = []
    while error and len(kinds) < 20:
        kinds.append(next(c.__name__ for c in type(error).__mro__ if c.__module__ == "builtins"))
        error = error.__cause__ or error.__context__
    return kinds
