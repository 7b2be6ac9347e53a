"""Real vLLM, on the CPU, in a real container."""

import json
import subprocess
import threading
from collections import Counter

import openai
import pytest

from tests.support import damage, until
from tests.support.site import Site, ending, verified
from tests.support.vllm import KEY, MODEL, rig, start_vllm_lane

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(10_000)]


@pytest.fixture(scope="module")
def vllm_site(_dockerd, tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("vllm"))
    try:
        yield start_vllm_lane(_dockerd, site, "smoke")
    finally:
        site.close()


def test_a_weak_model_with_real_faults_passes_against_itself(vllm_site):
    done = vllm_site.cli("submit", "--args=--max-num-seqs 8", "--wait", timeout=10_000)

    print(done.stdout, done.stderr, sep="\n")
    run = vllm_site.get("/runs")["items"][0]
    assert ending(run) == ("passed", "restored") and verified(run)
    assert any("the baseline always fails" in note for note in run["plan"])


def use_lane(site, tally, over):
    client = openai.OpenAI(base_url=f"{site.lane_url}/v1", api_key=KEY, max_retries=0, timeout=300)
    messages = [{"role": "user", "content": "Name a colour."}]
    while not over.wait(10):
        try:
            chunks = list(
                client.chat.completions.create(
                    model="lane", messages=messages, max_tokens=8, stream=True
                )
            )
            tally["answered" if chunks[-1].choices[0].finish_reason else "cut"] += 1
            tally[client.models.list().data[0].root] += 1
        except openai.APIStatusError as error:
            tally["refused" if "retry-after" in error.response.headers else "cut"] += 1
        except openai.APIError:
            tally["cut"] += 1


def test_a_damaged_model_is_rejected_for_what_it_answers(vllm_site, _dockerd):
    site, tally, over = vllm_site, Counter(), threading.Event()
    baseline = _dockerd.client.containers.get("vllm")
    whole = rig() / MODEL.lstrip("/")
    if not (rounded := whole.with_name("4-bit")).exists():
        subprocess.run(
            [rig() / "venv/bin/python", damage.__file__, whole, rounded, "4-bit"], check=True
        )
    candidate = {"name": "4-bit", "model": "/models/4-bit"}
    (site.folder / "candidate.json").write_text(json.dumps(candidate))
    clients = threading.Thread(target=use_lane, args=(site, tally, over), daemon=True)
    clients.start()

    done = site.cli("submit", "candidate.json", "--wait", timeout=10_000)
    answered = tally["answered"]
    until(lambda: tally["answered"] > answered, "clients to be served again")
    over.set()
    clients.join()

    print(done.stdout, done.stderr, f"Live traffic: {dict(tally)}", sep="\n")
    run = site.get("/runs")["items"][0]
    assert done.returncode == 1 and ending(run) == ("rejected", "restored") and verified(run)
    assert run["gates"][0]["status"] == "passed"
    assert set(tally) <= {"answered", "refused", MODEL}
    assert [each.id for each in _dockerd.client.containers.list(all=True)] == [baseline.id]
    assert KEY not in json.dumps([run, site.get(run["engine_log"])])


def test_check_goes_on_to_the_calls_of_a_model_that_will_not_repeat_a_text(vllm_site):
    (vllm_site.folder / "probes.yaml").write_text("gates: [exact_text, duplicate_calls]")
    options = ["--api-key", KEY, "--set", "temperature=0", "--policy", "probes.yaml"]

    done = vllm_site.cli("check", vllm_site.lane_url, *options, "--json", timeout=2000)

    print(done.stderr)
    statuses = [gate["status"] for gate in json.loads(done.stdout)["gates"]]
    assert statuses == ["passed", "inconclusive", "passed"] and KEY not in done.stdout
