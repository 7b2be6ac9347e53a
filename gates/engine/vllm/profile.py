"""vLLM's profile."""

import re
from pathlib import PurePosixPath
from typing import Any

from gates.common.units import clip, plain_text
from gates.engine.profile import (
    ERROR_LINE,
    EngineProfile,
    Flags,
    Variables,
    number,
    without_harmless_lines,
)
from gates.engine.vllm import failures, settings
from gates.engine.vllm.flags import SYNONYMS, WITHOUT_NEGATION

DEFAULT_CAPACITY = 256
_CLOCK = re.compile(r"\b(?:INFO|WARNING) \d\d-\d\d (\d\d):(\d\d):(\d\d(?:\.\d+)?)")


class Vllm(EngineProfile):
    marker = "vllm"
    servers = ("api_server",)
    synonyms = SYNONYMS
    names_flag = "--served-model-name"
    has_several_names = True
    context_flags = ("--max-model-len",)
    capacity_flags: tuple[str, ...] = ("--max-num-seqs",)
    adapter_flags = ("--lora-modules",)
    offload_flags = ("--cpu-offload-gb", "--offload-group-size")
    tool_flags: tuple[str, ...] = ("--enable-auto-tool-choice", "--tool-call-parser")
    tensor_flags: tuple[str, ...] = ("--tensor-parallel-size",)
    key_variable = "VLLM_API_KEY"
    variable_prefixes = ("VLLM_",)
    pins_weights = can_be_rehearsed = True
    packages = ("vllm", "torch", "transformers")
    series = {
        "vllm:num_requests_running": "busy",
        "vllm:num_requests_waiting": "busy",
        "vllm:generation_tokens_total": "generated",
        "vllm:prompt_tokens_total": "steps",
        "vllm:request_params_n_count": "requests",
        "vllm:request_success_total": "completions",
        "vllm:kv_cache_usage_perc": "kv_usage",
        "vllm:gpu_cache_usage_perc": "kv_usage",
        "vllm:request_decode_time_seconds_sum": "decode_seconds",
        "vllm:request_generation_tokens_sum": "decoded",
        "vllm:request_prompt_tokens_bucket": "longest_prompt",
        "vllm:prefix_cache_queries_total": "cache_queries",
        "vllm:prefix_cache_hits_total": "cache_hits",
        "vllm:cache_config_info": "kv_tokens",
        "vllm:spec_decode_num_drafts_total": "drafts",
        "vllm:spec_decode_num_draft_tokens_total": "drafted",
        "vllm:spec_decode_num_accepted_tokens_total": "accepted",
    }
    causes = (*failures.CAUSES, *EngineProfile.causes)

    def has_negation(self, switch: str) -> bool:
        return switch not in WITHOUT_NEGATION

    def other_parallel_sizes(self, flags: Flags) -> list[int]:
        kinds = ("pipeline", "data", "prefill-context")
        return [number(flags, f"--{kind}-parallel-size") for kind in kinds]

    def sign_of_other_machines(self, flags: Flags, env: Variables, cards: int) -> str | None:
        if self.nodes(flags) > 1:
            return "--nnodes"
        ranks = number(flags, "--data-parallel-size")
        local_ranks = number(flags, "--data-parallel-size-local", default=ranks)
        if local_ranks < ranks or (ranks > 1 and flags.get("--data-parallel-rank")):
            return "it has data-parallel ranks elsewhere"
        kinds = ("distributed-executor", "data-parallel")
        uses_ray = any(flags.get(f"--{kind}-backend") == ["ray"] for kind in kinds)
        if uses_ray and ("RAY_ADDRESS" in env or self.gpus_needed(flags) > cards):
            return "it runs on Ray"
        return None

    def nodes(self, flags: Flags) -> int:
        return number(flags, "--nnodes", "-n")

    def kernel_caches(self, flags: Flags, env: Variables) -> dict[str, PurePosixPath]:
        home = env.get("HOME") or "/root"
        triton = env.get("TRITON_CACHE_DIR") or f"{env.get('TRITON_HOME') or home}/.triton/cache"
        found = {"Triton cache": PurePosixPath(triton)}
        if "--enforce-eager" not in flags:
            own = (
                env.get("VLLM_CACHE_ROOT")
                or f"{env.get('XDG_CACHE_HOME') or f'{home}/.cache'}/vllm"
            )
            found = {"compile cache": PurePosixPath(own, "torch_compile_cache")} | found
        return found

    def reloads_adapters(self, env: Variables) -> bool:
        return "VLLM_LORA_RESOLVER_CACHE_DIR" in env

    def quote_error(self, log: str) -> str | None:
        if not failures.CRASH.search(log):
            return super().quote_error(log)
        said = f"says {error!r}" if (error := self.root_error(log)) else "has the traceback"
        return f"the engine core crashed while serving; its log {said}"

    def root_error(self, log: str) -> str | None:
        """Returns the error of the process that failed first, or else the log's last."""
        first = failures.FIRST_FAILURE.search(log)
        found = ERROR_LINE.findall(log, first.end() if first else 0)
        errors = [each for each in found if not failures.WRAPPER.search(each)]
        return clip(errors[0 if first else -1], 200) if errors else None

    def compiled_afresh(self, log: str) -> bool:
        return "Compiling a graph for" in log

    def ran_out_of_kv(self, log: str) -> bool:
        return bool(failures.TOO_LITTLE_KV.search(without_harmless_lines(log)))

    def kv_tokens(self, log: str) -> int | None:
        return int(found[1].replace(",", "")) if (found := settings.KV_TOKENS.search(log)) else None

    def start_seconds(self, log: str) -> float | None:
        """Reads the log's clock, which leaves out the imports before its first line."""
        start, ready, _ = plain_text(log).partition("Application startup complete")
        times = [3600 * int(h) + 60 * int(m) + float(s) for h, m, s in _CLOCK.findall(start)]
        return (times[-1] - times[0]) % 86400 if ready and len(times) > 1 else None

    def settings(self, log: str) -> dict[str, str]:
        return settings.engine_settings(plain_text(log))

    def arguments_line(self, log: str) -> str:
        return settings.arguments_line(log)

    def logged_arguments(self, log: str) -> dict[str, Any] | None:
        return settings.logged_arguments(log)

    def capacity(self, flags: Flags, log: str) -> int | None:
        """Goes by the log, if that has the arguments, since a script may have changed them."""
        if (logged := self.logged_arguments(log)) is None:
            return super().capacity(flags, log)
        return given if isinstance(given := logged.get("max_num_seqs"), int) else DEFAULT_CAPACITY
