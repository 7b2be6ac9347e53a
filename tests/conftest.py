import json
import os
from contextlib import closing

import pytest

from tests.support.docker_engine import IMAGE, DockerEngine, OtherMachine, host_mounts
from tests.support.postgres import Postgres
from tests.support.site import SIMULATOR, Site

pytest_plugins = ["tests.support.fault_table", "tests.kubernetes.namespace"]


@pytest.fixture
def site(tmp_path):
    """A process lane on the simulated engine, not yet started."""
    site = Site(tmp_path)
    yield site
    site.close()


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    """A started one, for tests that leave its baseline as it is."""
    site = Site(tmp_path_factory.mktemp("site"))
    try:
        yield site.start()
    finally:
        site.close()


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def database_url(request, tmp_path):
    """Of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/runs.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture(scope="session")
def _dockerd():
    if not os.environ.get("TEST_OWN_NETWORK"):
        pytest.skip("run this tier through scripts/in-own-network.sh, as `make test` does")
    engine = DockerEngine()
    yield engine
    engine.close()


@pytest.fixture
def dockerd(_dockerd):
    if not _dockerd.client.images.list(IMAGE):
        _dockerd.make_image(IMAGE, f"ENTRYPOINT {json.dumps(SIMULATOR)}", "ENV FROM_IMAGE=1")
    yield _dockerd
    _dockerd.clear()


@pytest.fixture
def other_machine(_dockerd, site):
    with closing(OtherMachine()) as machine:
        yield machine
        if site.process:
            site.kill()


@pytest.fixture
def docker_site(dockerd, site):
    """A lane in a container that the user started: a published port, a network and an alias."""

    def run_engine(*options, restart="unless-stopped", arguments=()):
        volumes = [word for mount in host_mounts(site.folder) for word in ("-v", mount)]
        place = ["-p", f"127.0.0.1:{site.engine_port}:8000", "--network", "agents"]
        place += ["--network-alias", "llm", "--restart", restart]
        command = [IMAGE, *site.engine_args, *arguments]
        dockerd.cli("run", "-d", "--name", "vllm", *volumes, *place, *options, *command)
        return dockerd.client.containers.get("vllm")

    dockerd.client.networks.create("agents")
    site.settings["runtime"] = {"kind": "docker", "container": "vllm", "host": dockerd.host}
    site.settings["runtime"]["stop_timeout"] = 5  # an engine that is still starting ignores a stop
    site.run_engine = run_engine
    return site


SLOW_FIXTURES = {"site", "shared_site", "_dockerd", "postgres", "namespace"}
SLOW_FILES = {"test_session.py", "test_pairs.py", "test_job_files.py", "test_error_budget.py"}
SLOW_FOLDERS = {"router", "timing", "measuring", "runtimes"}  # they start processes, or wait


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        tiers = {mark.name for mark in item.iter_markers()} - {"parametrize", "asyncio", "timeout"}
        is_slow = item.path.parent.name in SLOW_FOLDERS or SLOW_FIXTURES & set(item.fixturenames)
        if not (tiers or is_slow or item.path.name in SLOW_FILES):
            item.add_marker(pytest.mark.quick)
