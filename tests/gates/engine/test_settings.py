import pytest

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


def test_default_sampling_is_among_the_settings():
    said = (
        "WARNING Default vLLM sampling parameters have been overridden by the model's "
        "`generation_config.json`: `{'temperature': 0.6, 'max_tokens': 2048}`. If this is not"
    )
    assert engine_settings(said) == {"default temperature": "0.6", "default max_tokens": "2048"}


@pytest.mark.parametrize(
    ("line", "backend"),
    [
        ("Using FLASH_ATTN attention backend out of potential backends: [].", "FLASH_ATTN"),
        ("Using Flash Attention backend on V1 engine.", "Flash Attention"),
        ("Using FLASHINFER backend.", "FLASHINFER"),
        # vLLM 0.36 logs only other backends than that of attention.
        ("Using MARLIN MoE backend out of potential backends: [].", "not logged"),
        ("Using Transformers modeling backend.", "not logged"),
        ("Using Flash Attention backend for ViT model.", "not logged"),
    ],
)
def test_no_other_backend_is_taken_for_that_of_attention(line, backend):
    log = f"Initializing a V1 LLM engine (v0.36.0) with config: seed=0\n{line}"
    assert engine_settings(log)["attention backend"] == backend
