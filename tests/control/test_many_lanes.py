import socket
import sys

from tests.support import ROOT, until
from tests.support.site import GOOD, ONLY_FIT, SLOW, ending


def test_lanes_run_together_unless_they_share_a_gpu(site):
    site.program = [sys.executable, "-m", "tests.support.gpus"]
    site.env["PYTHONPATH"] = str(ROOT)
    for name, devices in {"sharing": "0,1", "apart": "2"}.items():
        site.add_lane(name)
        site.config["lanes"][name]["runtime"]["env"] = {"CUDA_VISIBLE_DEVICES": devices}
    site.start(gpus=[0])
    for name in ("sharing", "apart"):
        site.await_state("serving", lane=name)
    first, again = site.reach(site.submit(SLOW), "gating"), site.submit(GOOD)
    waiting = site.submit(GOOD, "sharing")

    assert ending(site.canary(GOOD, lane="apart")) == ("passed", "restored")
    assert site.finish(site.post("/lanes/sharing/checks"))["verdict"] == "passed"
    reaching_over = site.submit(GOOD | {"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "apart")
    until(lambda: "apart: Waiting for the lane agents, which shares a GPU" in site.log)

    assert site.post("/lanes/sharing/recover")["state"] in ("serving", "offline")
    assert site.finish(first)["reason"] == "The lane sharing needed a GPU that they share."
    runs = [site.finish(run) for run in (first, waiting, reaching_over, again)]
    runs.sort(key=lambda run: run["started_at"])
    times = [run[key] for run in runs for key in ("started_at", "finished_at")]
    assert times == sorted(times) and {run["verdict"] for run in runs[1:]} == {"passed"}
    assert runs[1]["id"] == reaching_over["id"], "the lane that has waited longest goes first"


def test_a_lane_whose_runtime_hangs_delays_no_other(site):
    stuck = [f"stuck{number}" for number in range(8)]  # more than Python's own pool has threads
    site.start().kill()
    journal = (site.folder / ".gatekeeper/lanes/agents/journal.json").read_text()
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        host = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for name in stuck:
            site.add_lane(name, runtime={"kind": "docker", "container": name, "host": host})
            (site.folder / ".gatekeeper/lanes" / name).mkdir()
            (site.folder / ".gatekeeper/lanes" / name / "journal.json").write_text(journal)

        run = site.start().canary(GOOD, policy=ONLY_FIT)

        assert ending(run) == ("passed", "restored")
        problems = {site.lane(name)["problem"] for name in stuck}  # of lanes that still hang
        assert problems <= {"The controller has only just started.", "The router does not answer."}
