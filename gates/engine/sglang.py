"""SGLang's profile."""

from collections.abc import Mapping
from typing import Any

from gates.engine.profile import EngineProfile, Flags, number


class Sglang(EngineProfile):
    marker = "sglang"
    servers = ("sglang.launch_server",)
    synonyms = {"--model-path": "--model"}
    default_ports = ("30000",)
    model_flag = "--model-path"
    names_flag = "--served-model-name"
    context_flags = ("--context-length",)
    capacity_flags = ("--max-running-requests",)
    offload_flags = ("--cpu-offload-gb", "--offload-group-size")
    tensor_flags = ("--tensor-parallel-size", "--tp-size", "--tp")
    numerical_settings = (*EngineProfile.numerical_settings, "torchao", "model-override")
    variable_prefixes = ("SGLANG_",)
    owner = "sglang"
    checkpoint_pages = ("/model_info", "/get_model_info")
    series = {
        "sglang:num_running_reqs": "busy",
        "sglang:num_queue_reqs": "busy",
        "sglang:generation_tokens_total": "generated",
        "sglang:token_usage": "kv_usage",
        "sglang:max_total_num_tokens": "kv_tokens",
        "sglang:cached_tokens_total": "cache_hits",
        "sglang:prompt_tokens_total": "cache_queries",
        "sglang:spec_accept_rate": "acceptance",
        "sglang:spec_accept_length": "accepted_length",
    }

    def checkpoint(self, entry: Mapping[str, Any]) -> str | None:
        return None  # its `root` is the served name

    def has_negation(self, switch: str) -> bool:
        return False

    def other_parallel_sizes(self, flags: Flags) -> list[int]:
        stages = number(flags, "--pipeline-parallel-size", "--pp-size")
        if "--enable-dp-attention" in flags:  # the ranks then share the cards
            return [stages]
        return [stages, number(flags, "--data-parallel-size", "--dp-size")]
