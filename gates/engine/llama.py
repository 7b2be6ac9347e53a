"""The profile of llama.cpp's server."""

from gates.engine.profile import EngineProfile


class LlamaServer(EngineProfile):
    marker = "llama-server"
    servers = ("llama-server",)
    synonyms = {"-m": "--model", "-a": "--alias", "-hf": "--hf-repo"}
    default_port = "8080"
    names_flag = "--alias"
    capacity_flags = ("--parallel", "-np")
    numerical_settings = (
        *EngineProfile.numerical_settings,
        *("^hf(r|f|-repo|-file)?$", "^mu$", "cache-type", "^ct[kv]$", "override-kv"),
    )
    key_variable = "LLAMA_API_KEY"
    variable_prefixes = ("LLAMA_", "GGML_")
    series = {
        "llamacpp:requests_processing": "busy",
        "llamacpp:requests_deferred": "busy",
        "llamacpp:n_decode_total": "steps",
        "llamacpp:tokens_predicted_total": "generated",
        "llamacpp:tokens_predicted_seconds_total": "decode_seconds",
        "llamacpp:spec_decode_num_drafts_total": "drafts",
        "llamacpp:spec_decode_num_draft_tokens_total": "drafted",
        "llamacpp:spec_decode_num_accepted_tokens_total": "accepted",
    }
