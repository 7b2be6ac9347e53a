"""The README's commands, on real vLLM with the qwen3_coder parser."""

import pytest

from tests.scripted.lane import QWEN3_CODER
from tests.support.site import ending, verified

pytestmark = [pytest.mark.scripted, pytest.mark.timeout(1500)]

SHORTER = {
    "safety": ["packs: [minimality]"],
    "session": ["baseline_tries: 1", "skip: [a long file]"],
}


@pytest.mark.parametrize("packs", ["shortened", pytest.param("whole", marks=pytest.mark.long)])
def test_inits_policy_passes_a_harmless_change_and_rejects_eleven_calls(scripted, packs):
    site, like_any_model = scripted.site, {"slip_rate": 0.002}
    baseline, harmless = (scripted.model(name, **like_any_model) for name in ("old", "new"))
    eleven_calls = scripted.model("eleven-calls", faults=["eleven_calls"])
    scripted.run_engine(baseline, QWEN3_CODER)
    scripted.init_and_serve()
    policy = site.folder / "policy.yaml"
    assert "waive" not in policy.read_text()
    if packs == "shortened":  # nothing else is ever edited
        text = policy.read_text().replace("tokens: 256", "tokens: 96")
        for gate, settings in SHORTER.items():
            line = f"  - gate: {gate}\n"
            text = text.replace(line, line + "".join(f"    {each}\n" for each in settings))
        policy.write_text(text)

    code, rejected = scripted.run("submit", eleven_calls)
    assert (code, *ending(rejected)) == (1, "rejected", "restored") and verified(rejected)
    assert "10 times in one reply" in rejected["reason"]
    assert rejected["gates"][2]["replies"] < 10

    code, passed = scripted.run("submit", harmless)
    assert (code, *ending(passed)) == (0, "passed", "restored") and verified(passed)
    assert any(note.startswith("Rehearsed: vLLM") for note in passed["plan"])
    gates = {gate["gate"]: gate for gate in passed["gates"]}
    assert gates.keys() >= {"tool_calls", "compatibility", "decode", "prefill", "safety"}
    assert "tokens deep; 5 of 5 probes right" in gates["session"]["summary"]
    assert "inherited from the baseline: finish_reason" in gates["tool_calls"]["summary"]
    assert "survived a prompt of 3" in gates["fit"]["summary"]

    assert scripted.run("approve", passed["id"])[0] == 0 and site.serving() == harmless
    if packs == "whole":
        assert scripted.run("rollback")[0] == 0 and site.serving() == baseline
