"""Keeps the latest replies that had a fault. Only with capture on do their files hold content."""

import json
import re
import secrets
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatekeeper.checker.sample import Sample
from gatekeeper.common.disk import private_folder, write_durably
from gates.results import Finding

MAX_KEPT = 100
MAX_REQUEST_BYTES = 2 * 2**20
MAX_A_SESSION = 3  # with the same faults, or one loop would push all others out
MAX_SESSIONS = 1000
_OPTION = re.compile(r"--?[A-Za-z][a-z-]{0,19}")
_GIT_VERBS = frozenset("branch checkout clean push reset restore stash switch".split())


class Flagger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen: Counter[object] = Counter()

    def flag(self, sample: Sample, faults: list[Finding], with_content: bool) -> str | None:
        """Returns the id under which it is kept, if it is."""
        faults = [each for each in faults if each.code != "server_error"]
        if not faults or self._is_repeat(sample, faults):
            return None
        summary: dict[str, Any] = {
            "id": secrets.token_hex(6),
            "at": time.time(),
            "client": sample.client,
            "path": sample.dialect.path,
            "turn": sample.turn,
            "findings": list(map(_without_content, faults)),
        }
        with suppress(OSError):  # a full disk must not stop the checks
            self._make_room()
            if with_content and len(sample.request.body) <= MAX_REQUEST_BYTES:
                from gatekeeper.checker.masking import masked  # it takes memory, and is rarely used

                summary["findings"], exchange = masked(sample, faults)
                self._write(f"{summary['id']}.exchange", exchange)
                summary["captured"] = True
            self._write(f"{summary['id']}.json", summary)
            return str(summary["id"])
        return None

    def _is_repeat(self, sample: Sample, faults: list[Finding]) -> bool:
        if len(self._seen) > MAX_SESSIONS:
            self._seen.clear()
        subjects = frozenset(
            each.excerpt if each.code == "hazard" else each.code for each in faults
        )
        self._seen[key := (sample.session, subjects)] += 1
        return bool(sample.session) and self._seen[key] > MAX_A_SESSION

    def _make_room(self) -> None:
        files = sorted(private_folder(self._folder).iterdir(), key=lambda f: f.stat().st_mtime_ns)
        kept = [file.stem for file in files if file.suffix == ".json"][1 - MAX_KEPT :]
        for file in files:
            if file.stem not in kept:
                file.unlink()

    def _write(self, name: str, document: object) -> None:
        write_durably(self._folder / name, json.dumps(document))


def _without_content(finding: Finding) -> dict[str, str]:
    """Names a hazard's program and options, and none of its operands."""
    if finding.code != "hazard":
        return {"code": finding.code, "message": ""}
    program, *words = (finding.excerpt or "").split()
    known = _GIT_VERBS if program == "git" else ()
    shown = [word for word in words if word in known or _OPTION.fullmatch(word)]
    command = " ".join([program, *shown[:6], *["…"] * (len(shown) < len(words))])
    why = finding.message.rpartition("`, which ")[2]
    return {"code": "hazard", "message": f"ran `{command}`, which {why}"}
