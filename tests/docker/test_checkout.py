"""A pull request against the Compose project of a lane that real Compose started."""

import json
import shutil

import pytest

from tests.docker.test_compose import compose, service  # noqa: F401
from tests.support.docker_engine import IMAGE

pytestmark = [pytest.mark.docker, pytest.mark.compose, pytest.mark.long]

FIXED = {"cpuset": "0-1", "cpus": 1.1, "tmpfs": ["/scratch:size=1m"], "cap_drop": ["MKNOD"]}


@pytest.fixture
def engine(site):
    """Has settings that no candidate can change, and files that nobody commits."""
    (site.folder / "models").mkdir()
    (site.folder / "models" / "weights").write_text("large")
    (site.folder / ".env").write_text("CONTEXT=16384\n")
    (site.folder / "engine.env").write_text("VLLM_FILED=1\n")
    usual = service(site)
    return (
        usual
        | FIXED
        | {"volumes": [*usual["volumes"], "./models:/models"], "env_file": "engine.env"}
    )


def test_a_checkout_differs_only_by_what_it_changes(compose, site, dockerd, tmp_path_factory):  # noqa: F811
    dockerd.client.images.get(IMAGE).tag("engine", "next")
    (site.folder / "templates" / "chat.jinja").write_text("one")
    checkout = tmp_path_factory.mktemp("pull-request")
    shutil.copytree(site.folder / "templates", checkout / "templates")
    document = json.loads((site.folder / "compose.yaml").read_text())

    def submit(*options, file=checkout / "compose.yaml", **changes):
        engine = document["services"]["llm"] | {"image": "engine:next"} | changes
        file.write_text(json.dumps(document | {"services": document["services"] | {"llm": engine}}))
        return site.cli("submit", file, "--policy", "quick.yaml", "--json", *options)

    beside = submit("--dry-run", "--service", "llm", file=site.folder / "compose.pr.yaml")
    elsewhere = submit("--dry-run")
    assert beside.returncode == elsewhere.returncode == 0, beside.stderr + elsewhere.stderr
    assert [each[0] for each in json.loads(elsewhere.stdout)["changes"]] == ["image"]
    assert "`cpuset` cannot be honoured" in submit("--dry-run", cpuset="0").stderr
    (checkout / "templates" / "chat.jinja").write_text("two")
    assert f"asks for {checkout}/templates" in submit("--dry-run").stderr
    (checkout / "templates" / "chat.jinja").write_text("one")

    done = submit("--wait", "--args=--sim-decode 9000")
    assert done.returncode == 0, done.stderr
    shutil.rmtree(checkout)
    assert site.cli("approve", json.loads(done.stdout)["id"], "--partial", "--wait").returncode == 0
    promoted = dockerd.client.containers.get("engine")
    assert promoted.attrs["HostConfig"]["CpusetCpus"] == "0-1"
    assert promoted.exec_run(["cat", "/models/weights"]).output == b"large"
