"""`screen`'s untimed gates but the session, through `check --against`, on engines side by side."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from gates.policy import load_policy
from tests.gpu.engines import side_by_side
from tests.support.site import GATEKEEPER

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(7200)]

DAMAGES = ["4-bit", "5-bit", "wrong-rope"]
TRIES = {"itself": 20} | dict.fromkeys(DAMAGES, 3)
# One server's Python cannot feed the card, so the checks are shared among copies of the model.
COPIES = [f"copy-{number}" for number in range(min(max(os.cpu_count() // 4, 1), 4))]


@pytest.fixture(scope="module")
def urls(model, damaged, serve, tmp_path_factory):
    commands = {name: serve(model) for name in COPIES}
    commands |= {name: serve(damaged(name)) for name in DAMAGES}
    with side_by_side(commands, tmp_path_factory.mktemp("engines")) as found:
        yield found


@pytest.fixture(scope="module")
def verdicts(urls, tmp_path_factory):
    """Each candidate's verdicts. The whole reports stay in pytest's temporary folder."""
    folder = tmp_path_factory.mktemp("checks")
    screen = load_policy("screen", None).gates
    gates = [gate.gate for gate in screen if not (gate.timed or gate.companion)]
    (policy := folder / "untimed.json").write_text(json.dumps({"gates": gates}))

    def check(name, number):
        baseline = urls[COPIES[number % len(COPIES)]]
        options = ["--against", baseline, "--policy", policy, "--json"]
        command = [*GATEKEEPER, "check", urls.get(name, baseline), *options]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.stdout, done.stderr
        (folder / f"{name}-{number}.json").write_text(done.stdout)
        report = json.loads(done.stdout)
        print(f"{name}: {report['verdict']}. {report['reason']}", flush=True)
        return report["verdict"]

    with ThreadPoolExecutor(2 * os.cpu_count()) as pool:
        started = {
            name: [pool.submit(check, name, n) for n in range(TRIES[name])] for name in TRIES
        }
    return {name: [each.result() for each in checks] for name, checks in started.items()}


def test_the_model_passes_against_itself(verdicts):
    assert verdicts["itself"].count("passed") >= 19


@pytest.mark.parametrize("name", DAMAGES)
def test_a_damaged_model_never_passes(verdicts, name):
    assert set(verdicts[name]) <= {"rejected", "inconclusive"}
