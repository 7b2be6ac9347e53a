from gates.engine.vllm.settings import engine_settings
from tests.support import DATA


def test_the_settings_in_a_real_log():
    settings = engine_settings((DATA / "recorded" / "boot-ngram.log").read_text())
    assert (
        settings["speculative_config"]
        == "SpeculativeConfig(method='ngram', model=None, num_spec_tokens=3)"
    )
    wanted = {"version": "v0.32.0", "max_seq_len": "4096", "KV cache tokens": "46,592"}
    assert wanted.items() <= settings.items()
