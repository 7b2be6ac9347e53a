"""The few routes of Hugging Face that huggingface_hub needs, on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler

from tests.support.servers import serving

REVISION, LATER = "1234abcd" * 5, "5678abcd" * 5
FILES = {
    "config.json": b"{}",
    "modeling.py": b"pass",
    "model.safetensors": b"w" * 1000,
    "pytorch_model.bin": b"the same again",
    "onnx/model.onnx": b"and again",
}


def _id(data):
    return hashlib.sha1(data).hexdigest()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, revisions = self.path.partition("?")[0], self.server.state
        revision = next((each for each in revisions if each in path), list(revisions)[-1])
        files = revisions[revision]
        if "/missing" in path:
            self._answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(d), "oid": _id(d)} for n, d in files.items()
            ]
            self._answer(200, json.dumps(tree).encode())
        elif path.startswith("/api/models/"):
            listed = [{"rfilename": n, "size": len(d), "blobId": _id(d)} for n, d in files.items()]
            self._answer(200, json.dumps({"id": "m", "sha": revision, "siblings": listed}).encode())
        elif "/gated/" in path:
            self._answer(403, b"{}", {"X-Error-Code": "GatedRepo"})
        else:
            data = files.get(path.partition("/resolve/")[2].partition("/")[2], b"")
            self._answer(200, data, {"X-Repo-Commit": revision, "ETag": _id(data)})

    do_HEAD = do_GET

    def _answer(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")


def hub(revisions=None):
    """Every repository has these revisions, of which the last is `main`. More may be added."""
    return serving(_Handler, revisions or {REVISION: FILES})
