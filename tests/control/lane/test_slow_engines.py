"""Slow is not hung: not in a start, and not in a long prefill."""

import httpx
import pytest

from gates.common.prose import prose
from gates.target import user
from tests.support import until
from tests.support.site import GOOD, ONLY_FIT, ending, faulty


def starting_for(seconds, fault):
    candidate = faulty(fault, name=fault)
    candidate["args"]["set"]["sim-boot-seconds"] = seconds
    return candidate


@pytest.mark.long
def test_a_start_is_waited_for_while_its_log_advances(site):
    site.start(startup_timeout="8s")

    advancing = site.canary(starting_for(10, "boot_progress"), policy=ONLY_FIT)
    repeating = site.canary(starting_for(600, "boot_repeats"), policy=ONLY_FIT)

    assert ending(advancing) == ("passed", "restored")
    assert ending(repeating) == ("inconclusive", "restored")
    assert "still logging" in repeating["reason"] and repeating["engine_log"]


def test_a_long_prefill_is_neither_a_hang_nor_rolled_back(site):
    site.start(promotion="auto", watch="1h", heartbeat="0.1s", probe_timeout="2s")
    slow_reader = {"args": {"set": {"sim-prefill": 1000, "max-num-seqs": 1}}}
    assert site.canary(GOOD | slow_reader, policy=ONLY_FIT)["outcome"] == "promoted"
    body = {"messages": [user(prose(28_000, "long"))], "max_tokens": 1, "stream": True}
    pulses = set()

    def is_read():
        pulses.add(site.lane()["pulse"])
        return not site.lane()["router"]["in_flight"]

    with httpx.stream("POST", f"{site.lane_url}/v1/chat/completions", json=body, trust_env=False):
        until(is_read, "the prompt to be read")

    assert "generating" in pulses and "hung" not in pulses
    assert site.get("/runs", kind="rollback")["items"] == []


def test_expect_log_reads_a_long_log(shared_site):
    run = shared_site.canary(
        faulty("boot_verbose") | {"expect_log": ["GPU KV cache size"]}, policy=ONLY_FIT
    )
    assert run["verdict"] == "passed"
