import json
import os
import socket
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import docker
import pytest

from gatekeeper.recipes.recipe import Placement, Recipe
from gatekeeper.runtimes.base import Instance, RuntimeFailure, RuntimeUnreachable
from gatekeeper.runtimes.docker.client import connect, explained, fetch_image
from gatekeeper.runtimes.docker.locality import require_local
from gates.sandbox import SandboxError
from tests.support.ports import spare_port
from tests.support.servers import serving


@contextmanager
def unprivileged():
    own = os.geteuid()
    os.seteuid(own or 65534)
    try:
        yield
    finally:
        os.seteuid(own)


def test_a_daemon_that_is_away_is_named_with_the_fix(tmp_path):
    host = f"unix://{tmp_path}/docker.sock"
    with (
        pytest.raises(RuntimeUnreachable, match=r"does not answer\. Start Docker"),
        explained(host),
    ):
        connect(host)
    with pytest.raises(SandboxError, match=r"^the .* not answer$"), explained(host, SandboxError):
        connect(host)


def test_a_socket_that_may_not_be_opened_is_told_from_one_that_is_away(tmp_path):
    """A socket's mode means nothing to root, so this asks as another user."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{tmp_path}/docker.sock")
        listener.listen()
        (tmp_path / "docker.sock").chmod(0)
        api = docker.APIClient(f"unix://{path}", version="1.41")
        with (
            pytest.raises(RuntimeUnreachable, match="docker group"),
            explained(api.base_url),
            unprivileged(),
        ):
            api.ping()


@pytest.mark.fault("Docker is on another machine")
@pytest.mark.parametrize(
    ("host", "engine_url"),
    [
        ("tcp://192.0.2.7:2375", "http://127.0.0.1:8000"),
        ("ssh://me@192.0.2.7", "http://127.0.0.1:8000"),
        ("unix:///a/tunnel.sock", "http://192.0.2.7:8000"),
    ],
)
def test_a_docker_whose_loopback_is_not_ours_is_refused(host, engine_url):
    ports = {"8000/tcp": [{"HostIp": "", "HostPort": str(spare_port())}]}
    recipe = Recipe(placement=Placement(ports=ports))
    with pytest.raises(RuntimeFailure, match="trial could not be reached"):
        require_local(host, engine_url, Instance("1", "lane", engine_url, recipe, True, 0))


class FailingPull(BaseHTTPRequestHandler):
    """A daemon that has no image, and fails in the middle of a pull."""

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        line = json.dumps({"error": self.server.state}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(line), line))


@pytest.mark.parametrize(
    ("said", "settings", "fix"),
    [
        ("write /var/lib/docker/tmp/blob: no space left on device", {}, "Free some space"),
        ("toomanyrequests: You have reached your pull rate limit", {}, "Wait, or log in"),
        ("manifest unknown", {}, "Check its name"),
        ("", {"credsStore": "not-installed"}, "credential helper failed.*not-installed"),
    ],
)
def test_a_pull_that_fails_names_its_cause(tmp_path, monkeypatch, said, settings, fix):
    (tmp_path / "config.json").write_text(json.dumps(settings))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    with (
        serving(FailingPull, said) as url,
        pytest.raises(RuntimeFailure, match=fix),
        explained(url),
    ):
        fetch_image(docker.APIClient(url, version="1.41"), "engine:2")
