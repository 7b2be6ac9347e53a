"""What happens around a rehearsal on a process lane. tests/scripted has those of real vLLM."""

import json
import subprocess
import sys

import psutil
import pytest

from tests.support import until
from tests.support.site import BASELINE, ONLY_FIT, ending

TOGGLE = {"name": "toggle", "args": {"set": {"max-model-len": 70000}}}
needs_namespaces = pytest.mark.skipif(
    subprocess.run(["unshare", "--map-root-user", "--net", "true"], check=False).returncode != 0,
    reason="this user may not make namespaces",
)


def start(site, in_a_job=":", **settings):
    site.settings["runtime"]["command"][:3] = [site.write_vllm(in_a_job)]
    return site.start(fetch_weights=False, **settings)


@needs_namespaces
@pytest.mark.parametrize(
    ("in_a_job", "cause"),
    [
        (":", "its server started without the engine core that we replace"),
        ("echo 'cannot patch: read-only'; exit 1", "ended early, after 'cannot patch: read-only'"),
        ("echo nonsense > $GATEKEEPER_JOB/report.json; exit", "its report cannot be read"),
    ],
)
@pytest.mark.long
def test_a_rehearsal_that_goes_wrong_rejects_nothing(site, in_a_job, cause):
    run = start(site, in_a_job).canary(TOGGLE, policy=ONLY_FIT)
    alone = site.cli("rehearse", "--args=--max-model-len 70000")

    assert ending(run) == ("passed", "restored")
    assert any(note.startswith("Not rehearsed") and cause in note for note in run["plan"])
    assert alone.returncode == 3 and cause in alone.stdout


@needs_namespaces
def test_it_can_neither_write_nor_reach_the_engine(site):
    ask = f"import socket; socket.create_connection(('127.0.0.1', {site.engine_port}))"
    start(site, f'touch {site.folder}/written; {sys.executable} -c "{ask}"; exit')

    done = site.cli("rehearse", "--args=--max-model-len 70000", "--json")

    log = json.loads(done.stdout)["log"]
    assert "Read-only file system" in log and "Network is unreachable" in log
    assert not (site.folder / "written").exists()


@needs_namespaces
@pytest.mark.fault("`kill -9` during a rehearsal")
def test_kill_9_leaves_no_process_of_it(site):
    boot = start(site, "setsid sleep 601 & sleep 602").engines()[0].boot
    run = site.submit(TOGGLE)

    def rehearsing():
        found = psutil.Process(site.process.pid).children(recursive=True)
        sleeping = [each for each in found if each.name() == "sleep"]
        return len(sleeping) == 2 and sleeping

    sleeping = until(rehearsing, "the rehearsal")
    site.kill()

    assert not psutil.wait_procs(sleeping, timeout=60)[1]
    assert ending(site.launch().finish(run)) == ("aborted", "untouched")
    assert site.engines()[0].boot == boot


def test_a_flag_that_the_script_overrides_is_refused_with_no_rehearsal(site):
    (script := site.folder / "start.sh").write_text(
        f'#!/bin/bash\nSPEC=(--max-num-seqs 2)\nexec {site.write_vllm()} serve "$@" "${{SPEC[@]}}"'
    )
    script.chmod(0o755)
    site.settings["runtime"]["command"][:4] = [str(script)]
    site.start(rehearse=False, fetch_weights=False)

    overridden = site.canary({"name": "faster", "args": {"set": {"max-num-seqs": 4}}})
    plan = site.cli("submit", "--args=--max-num-seqs 4", "--dry-run").stdout
    other = site.canary(TOGGLE, policy=ONLY_FIT)

    assert ending(overridden) == ("error", "untouched") and site.serving() == BASELINE
    assert "sets --max-num-seqs" in overridden["reason"] and "sets --max-num-seqs" in plan
    assert other["verdict"] == "passed" and "Not rehearsed: `rehearse` is off." in other["plan"]


def test_a_change_needs_a_baseline(site):
    done = site.cli("rehearse", "org/model")
    assert done.returncode == 2 and "Give a whole recipe" in done.stderr
