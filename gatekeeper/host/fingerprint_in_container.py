"""Fingerprints the mounts that the controller cannot see, from a container that has them.

It runs with the image's Python, beside copies of the modules that it imports.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from gatekeeper.host.fingerprint import fingerprint
from gatekeeper.host.named_files import NamedFiles
from gates.common.digests import digest

VARIABLES = "A variable from a ConfigMap"
_DIFFERS_EACH_TIME = ("HOSTNAME", "GATEKEEPER_", "KUBERNETES_")


def answer(request: Any) -> dict[str, str]:
    env = {k: v for k, v in os.environ.items() if not k.startswith(_DIFFERS_EACH_TIME)}
    files = NamedFiles(env=env, workdir=str(Path.cwd()), **request["files"])
    marks = {
        path: mark
        for path, mark in fingerprint(files).items()
        if any(Path(path).is_relative_to(target) for target in request["unseen"])
    }
    return marks | ({VARIABLES: digest(env)} if request["variables"] else {})


if __name__ == "__main__":
    job = Path(sys.argv[1])
    report = answer(json.loads((job / "request.json").read_text()))
    (job / "report.json").write_text(json.dumps(report))
