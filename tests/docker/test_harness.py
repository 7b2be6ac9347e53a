import pytest

from gatekeeper.runtimes.docker.harness import LABEL
from tests.support import until
from tests.support.docker_engine import host_mounts
from tests.support.evaluations import QUIZ, external, policy_file
from tests.support.site import GOOD, ending, faulty

pytestmark = pytest.mark.docker


def harness_lane(dockerd, site, command, **more):
    dockerd.make_image("harness:1", "USER 1000")
    gate = external(command, image="harness:1", mounts=host_mounts(), **more)
    policy_file(site.folder, gate)
    return site.start(policy="policy.yaml")


def harnesses(dockerd, **filters):
    return dockerd.client.api.containers(all=True, filters={"label": LABEL, **filters})


@pytest.mark.long
def test_a_container_reaches_baseline_and_trial_but_not_the_hosts_loopback(dockerd, docker_site):
    docker_site.run_engine(arguments=["--api-key", "key-of-the-engine"])
    command = ["/usr/bin/python3", *QUIZ[1:], docker_site.engine_port, docker_site.router_port]

    run = harness_lane(dockerd, docker_site, command).canary(faulty("wrong_text"))

    assert "quiz 0.0%, worse than the baseline's 100%" in run["reason"]
    assert ending(run) == ("rejected", "restored") and dockerd.names() == ["vllm"]


@pytest.mark.long
def test_no_container_outlives_a_cancel_or_a_killed_controller(dockerd, docker_site):
    def under_way():
        run = site.submit(GOOD)
        until(lambda: harnesses(dockerd, status="running"), "the harness")
        return run

    docker_site.run_engine()
    site = harness_lane(dockerd, docker_site, ["sleep", "600"])
    run = under_way()
    site.post(f"/runs/{run['id']}/cancel")
    assert ending(site.finish(run)) == ("aborted", "untouched") and not harnesses(dockerd)

    under_way()
    site.kill()
    until(lambda: not harnesses(dockerd), "the watchdog")

    dockerd.cli(
        "run",
        "-d",
        "--label",
        f"{LABEL}=vllm",
        *(f"-v{m}" for m in host_mounts()),
        "harness:1",
        "sleep",
        "600",
    )
    site.launch()
    until(lambda: not harnesses(dockerd), "the sweep at start")
