"""One line of `gatekeeper doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Diagnosis:
    check: str
    status: Literal["passed", "warning", "failed"]
    detail: str
    fix: str = ""


def diagnose(
    check: str, ok: object, good: str, bad: str, fix: str, warn: bool = False
) -> Diagnosis:
    if ok:
        return Diagnosis(check, "passed", good)
    return Diagnosis(check, "warning" if warn else "failed", bad, fix)
