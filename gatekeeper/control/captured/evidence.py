"""The evidence of gates that send clients' requests: each reply, with the last turns before it."""

import json
import re
import secrets
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from gatekeeper.common.disk import private_folder
from gatekeeper.control.lane.lane import Lane
from gates.client.dialects.known import DIALECTS
from gates.results import Evidence

FOLDER = "evidence"
LAST_MESSAGES = 2
MAX_FILES = 3000
KEEP_SECONDS = 30 * 86400


def keep_evidence(lane: Lane, evidence: Evidence) -> str | None:
    """Returns its link. A full disk loses the evidence, and not the run."""
    dialect = DIALECTS[evidence.path]
    reply = dialect.read(evidence.status, [(0, evidence.response.encode())])
    short = Evidence(
        request={"messages": dialect.as_chat(evidence.request)["messages"][-LAST_MESSAGES:]},
        status=evidence.status,
        response=evidence.response if reply.error else json.dumps(reply.as_completion()),
    )
    with suppress(OSError):
        path = private_folder(lane.folder / FOLDER) / f"{secrets.token_hex(8)}.json"
        path.write_text(json.dumps(lane.redactor.data(short.model_dump())))
        return f"/api/v1/evidence/{path.stem}"
    return None


def read_evidence(lane_folder: Path, evidence_id: str) -> Any:
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{16}", evidence_id):
            return json.loads((lane_folder / FOLDER / f"{evidence_id}.json").read_text())
    return None


def prune_evidence(lane_folder: Path, age: float = KEEP_SECONDS) -> int:
    pruned = 0
    with suppress(OSError):
        files = [(path.stat().st_mtime, path) for path in (lane_folder / FOLDER).iterdir()]
        for newer, (written, path) in enumerate(sorted(files, reverse=True)):
            if newer >= MAX_FILES or time.time() - written > age:
                path.unlink()
                pruned += 1
    return pruned
