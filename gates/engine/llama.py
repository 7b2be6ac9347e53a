"""The profile of llama.cpp's server."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import PurePosixPath
from typing import Any

from gates.engine.profile import EngineProfile, Flags

_PADDING = 256  # it rounds a context up to so many tokens


class LlamaServer(EngineProfile):
    marker = "llama-server"
    servers = ("llama-server",)
    synonyms = {"-m": "--model", "-a": "--alias", "-hf": "--hf-repo"}
    default_ports = ("8080", "9931")
    port_variable = "LLAMA_ARG_PORT"
    context_flags = ("--ctx-size", "-c")
    names_flag = "--alias"
    capacity_flags = ("--parallel", "-np")
    numerical_settings = (
        *EngineProfile.numerical_settings,
        *("^hf(r|f|-repo|-file)?$", "^mu$", "cache-type", "^ct[kv]$", "override-kv"),
    )
    key_variable = "LLAMA_API_KEY"
    variable_prefixes = ("LLAMA_", "GGML_")
    owner = "llamacpp"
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
    idle_series = tuple(name for name in series if "spec_decode" in name)

    def recognises(self, launcher: Sequence[str]) -> bool:
        names = [PurePosixPath(word).name for word in launcher]
        return names[-2:] == ["llama", "serve"] or super().recognises(launcher)

    def declared_context(self, flags: Flags) -> int | None:
        tokens = super().declared_context(flags)
        return tokens and ceil(tokens / _PADDING) * _PADDING

    def context(self, entry: Mapping[str, Any]) -> int | None:
        """Returns what one slot holds, which is less than `-c` where the slots divide it."""
        return (entry.get("meta") or {}).get("n_ctx")
