"""Tells one installation of the code from another, even under the same version number."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest() -> str:
    """Returns a hash of the source of both packages, since the checker runs on `gates`."""
    root, digest = Path(__file__).parents[2], hashlib.sha256()
    for package in ("gatekeeper", "gates"):
        for path in sorted((root / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
