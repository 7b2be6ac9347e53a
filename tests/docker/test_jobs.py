"""The containers that run beside the engine: a rehearsal's, and the one that fetches weights."""

import compileall
import json
import sys
from pathlib import Path

import pytest

from tests.support import until
from tests.support.docker_engine import host_mounts
from tests.support.hub import FILES, REVISION, hub
from tests.support.site import ONLY_FIT, ending

pytestmark = pytest.mark.docker


def start(site, dockerd, *options, in_a_job=":", **settings):
    entrypoint = json.dumps([site.write_vllm(in_a_job), "serve"])
    variables = f"ENV PATH={Path(sys.executable).parent}:/usr/bin HOME=/root"
    dockerd.make_image("vllm:simulated", f"ENTRYPOINT {entrypoint}", variables)
    volumes = [f"--volume={each}" for each in host_mounts(site.folder)]
    place = ["--host", "127.0.0.1", "--port", site.engine_port]
    run = ["run", "-d", "--name", "vllm", "--network", "host", *volumes, *options]
    dockerd.cli(*run, "vllm:simulated", *site.engine_args, *place)
    site.start(runtime={"kind": "docker", "container": "vllm", "host": dockerd.host}, **settings)
    return dockerd.client.containers.get("vllm")


@pytest.mark.fault("`kill -9` during a rehearsal")
def test_a_rehearsal_is_confined_and_kill_9_leaves_nothing_of_it(site, dockerd):
    socket = f"{dockerd.folder}/docker.sock:/run/docker.sock"
    options = ["--volume=cache:/cache", f"--volume={socket}", "--ipc=host", "--cap-add=SYS_NICE"]
    baseline = start(site, dockerd, *options, in_a_job="sleep 600", fetch_weights=False)
    run = site.submit({"name": "new", "args": {"set": {"max-model-len": 70000}}})
    (job,) = until(lambda: dockerd.client.containers.list(filters={"name": "job"}), "a rehearsal")

    site.kill()

    host = job.attrs["HostConfig"]
    assert (host["NetworkMode"], host["CapAdd"], host["IpcMode"]) == ("none", None, "private")
    assert host["Memory"] and host["NanoCpus"] and not host["DeviceRequests"]
    assert not any(each["RW"] or "sock" in each["Source"] for each in job.attrs["Mounts"])
    until(lambda: dockerd.names() == ["vllm"], "its container to go")
    assert ending(site.launch().finish(run)) == ("aborted", "untouched")
    started = dockerd.client.containers.get("vllm").attrs["State"]["StartedAt"]
    assert started == baseline.attrs["State"]["StartedAt"]


@pytest.mark.long
def test_weights_are_fetched_into_a_named_volume_before_the_outage(site, dockerd):
    with hub() as url:
        site.env |= {"HF_ENDPOINT": url, "HF_HOME": str(site.folder / "own")}
        options = ["--volume=models:/root/.cache/huggingface", f"--env=HF_ENDPOINT={url}"]
        start(site, dockerd, *options, rehearse=False)
        run = site.canary({"name": "new", "model": "org/new"}, policy=ONLY_FIT)

    assert ending(run) == ("passed", "restored")
    assert not any("while offline" in note for note in run["plan"])
    snapshot = f"/root/.cache/huggingface/hub/models--org--new/snapshots/{REVISION}"
    weights = dockerd.cli("exec", "vllm", "cat", f"{snapshot}/model.safetensors")
    assert weights.encode() == FILES["model.safetensors"] and dockerd.names() == ["vllm"]


@pytest.mark.long
def test_doctor_notices_an_image_without_bytecode(site, dockerd):
    (source := site.folder / "packages" / "vllm" / "__init__.py").parent.mkdir(parents=True)
    source.touch()
    start(site, dockerd, f"--env=PYTHONPATH={source.parent.parent}")

    def bytecode():
        checks = json.loads(site.cli("doctor", "--quick", "--json").stdout)["items"]
        return next(each["status"] for each in checks if each["check"] == "bytecode")

    assert bytecode() == "warning"
    compileall.compile_file(source, quiet=True)
    assert bytecode() == "passed"
