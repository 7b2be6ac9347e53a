"""An image registry on loopback, with one tag that a test can move."""

import gzip
import hashlib
import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from tests.support.docker_engine import bare_files
from tests.support.servers import serving

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.rpartition("/")[2]
        body = self.server.state.get(name, b"{}")
        self.send_response(200 if name in self.server.state or not name else 404)
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Docker-Content-Digest", _digest(body))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


class Registry:
    def __init__(self, url, contents):
        self.tag = f"{url.removeprefix('http://')}/engine:nightly"
        self._contents = contents

    def push(self, entrypoint, digest=None):
        """Moves the tag to a new image, and returns that image's id."""
        files = bare_files()
        config = {"architecture": "amd64", "os": "linux", "config": {"Entrypoint": entrypoint}}
        config["rootfs"] = {"type": "layers", "diff_ids": [_digest(files)]}
        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self._add(json.dumps(config).encode(), "container.image.v1+json"),
            "layers": [self._add(gzip.compress(files), "image.rootfs.diff.tar.gzip")],
        }
        self._contents["nightly"] = json.dumps(manifest).encode()
        self._add(self._contents["nightly"], "")
        if digest:  # it is to be found under that too
            self._contents[digest] = self._contents["nightly"]
        return manifest["config"]["digest"]

    def _add(self, data, kind):
        self._contents[digest := _digest(data)] = data
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest}


@contextmanager
def registry():
    with serving(_Handler, contents := {}) as url:
        yield Registry(url, contents)
