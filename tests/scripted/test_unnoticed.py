"""Trials that clients do not notice, on real vLLM."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor, wait

import openai
import pytest

from tests.scripted import agents
from tests.scripted.lane import QWEN3_CODER
from tests.support.site import ONLY_FIT, ending, unhindered
from tests.support.vllm import KEY

OUTAGE_SECONDS = 16 * 60
MAX_STREAMS = 5000


def stream_until(site, is_over):
    """Streams one reply after another, with no retry, and returns how many came whole."""
    with openai.OpenAI(base_url=f"{site.lane_url}/v1", api_key=KEY, max_retries=0) as client:
        for number in range(MAX_STREAMS):
            if is_over():
                return number
            messages = [{"role": "user", "content": "Write a long poem."}]
            asked = {"model": "lane", "messages": messages, "max_tokens": 60, "stream": True}
            *_, last = client.chat.completions.create(**asked)
            assert last.choices[0].finish_reason
    raise AssertionError("the runs outlasted the traffic")


@pytest.mark.scripted
@pytest.mark.long
@pytest.mark.timeout(2400)
@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_with_a_spare_no_request_is_held_refused_or_cut(scripted, where, request):
    site, runs = scripted.site, []
    spare = request.getfixturevalue("other_machine").as_spare if where == "elsewhere" else {}
    old, new = scripted.model("old"), scripted.model("new")
    eleven_calls = scripted.model("eleven-calls", faults=["eleven_calls"])
    scripted.run_engine(old, QWEN3_CODER)
    fit = "{gate: fit, full_context: false}"
    (site.folder / "quick.yaml").write_text(f"gates: [{fit}, exact_text, duplicate_calls]")
    runtime = {"kind": "docker", "container": "vllm", "host": scripted.dockerd.host}
    site.start(runtime=runtime, spare=spare, startup_timeout="10m")

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(stream_until, site, lambda: len(runs) >= 4) for _ in range(2)]
        try:
            runs += [scripted.run("submit", model)[1] for model in (eleven_calls, new)]
            runs.append(scripted.run("approve", runs[1]["id"])[1])
            assert site.serving() == new
            runs.append(scripted.run("rollback")[1])
        finally:
            runs += [None] * (4 - len(runs))

    print("whole streams:", [each.result() for each in clients])
    assert [ending(run) for run in runs] == [
        ("rejected", "untouched"),
        ("passed", "untouched"),
        ("passed", "promoted"),
        ("passed", "promoted"),
    ]
    assert all(each.result() for each in clients) and unhindered(site)
    assert site.serving() == old and not site.spare_engines()


@pytest.mark.agents
@pytest.mark.timeout(2400)
def test_without_one_clients_at_their_defaults_outlast_sixteen_minutes(scripted):
    site = scripted.site
    scripted.run_engine(scripted.model("old"), QWEN3_CODER)
    scripted.init_and_serve(rehearse=False)
    run = site.reach(
        site.submit({"name": "new", "model": scripted.model("new")}, policy=ONLY_FIT), "swapping"
    )
    closed = time.monotonic()
    os.kill(site.process.pid, signal.SIGSTOP)  # which makes the outage as long as we want it
    clients = [(agents.openai_python, "chat"), (agents.anthropic_python, "messages")]
    clients += [
        (agents.claude_code, "messages"),
        (agents.codex, "responses"),
        (agents.opencode, "chat"),
    ]

    def work(client, api):
        home = site.folder / client.__name__
        done = agents.run_agent(client, api, home, site.lane_url, "lane", KEY, timeout=1800)
        return done, time.monotonic() - closed

    with ThreadPoolExecutor(len(clients)) as pool:
        working = [pool.submit(work, *each) for each in clients]
        wait(working, timeout=OUTAGE_SECONDS)
        os.kill(site.process.pid, signal.SIGCONT)

    run = site.finish(run, timeout=600)
    assert run["outcome"] == "restored" and run["offline_seconds"] > OUTAGE_SECONDS
    print(f"offline for {run['offline_seconds']:.0f} s")
    for (client, _), each in zip(clients, working, strict=True):
        done, seconds = each.result()
        print(f"{client.__name__} ended with {done.returncode} after {seconds:.0f} s")
        assert done.returncode == 0, (client.__name__, done)
        assert client.__name__.endswith("python") or agents.PRINTED in done.stdout
