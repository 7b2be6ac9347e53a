"""The spellings of vLLM's flags, and which of them take values."""

import re

SYNONYMS = {
    "-tp": "--tensor-parallel-size",
    "-pp": "--pipeline-parallel-size",
    "-ep": "--enable-expert-parallel",
    "-dcp": "--decode-context-parallel-size",
    "-pcp": "--prefill-context-parallel-size",
    "-dp": "--data-parallel-size",
    "-dpn": "--data-parallel-rank",
    "-dpr": "--data-parallel-start-rank",
    "-dpl": "--data-parallel-size-local",
    "-dpa": "--data-parallel-address",
    "-dpp": "--data-parallel-rpc-port",
    "-dpb": "--data-parallel-backend",
    "-dph": "--data-parallel-hybrid-lb",
    "-dpe": "--data-parallel-external-lb",
    "-dpm": "--data-parallel-multi-port-external-lb",
    "-asc": "--api-server-count",
    "-q": "--quantization",
    "-sc": "--speculative-config",
    "-cc": "--compilation-config",
    "-ac": "--attention-config",
    "-dc": "--diffusion-config",
    "--device-memory-utilization": "--gpu-memory-utilization",
}
# These two tell only where a model may stand among the flags.
SWITCH = re.compile(
    r"""-O\w+ | --(?: (?:no|enable|disable(?!-access-log-for)|trust|skip|use|return)-.*
    | enforce-eager | async-scheduling | headless | language-model-only
    | allow-(?:credentials|deprecated-.*) | data-parallel-.*-lb
    | calculate-kv-scales | fully-sharded-loras | kv-sharing-fast-prefill
    | exclude-tools-when-tool-choice-none | log-error-stack | grpc | tokens-only | numa-bind
    | cohere-is-reasoning-model | sleep-mode-offload-cudagraph | dcp-q-replicate
    | ray-workers-use-nsight | swa-bounded-replay | mm-encoder-only | interleave-mm-strings
    | mm-device-do-normalize | specialize-active-lora | (?:kv-cache|cudagraph)-metrics
    | jit-monitor-verbose | long-prefill-token-threshold-adaptive | scheduler-reserve-full-isl
    | aggregate-engine-logging | fail-on-environ-validation )""",
    re.VERBOSE,
)
SEVERAL_VALUES = re.compile(
    r"""--(?: served-model-name | api-key | logits-processors | allowed-media-domains
    | collect-detailed-traces | numa-bind-(?:nodes|cpus)
    | .*-(?:modules|patterns|sizes|params|layers|names) )""",
    re.VERBOSE,
)
# vLLM's switches that are off by default and have no `--no-` form, in some version or in all.
WITHOUT_NEGATION = frozenset(
    """--disable-log-stats --disable-log-requests --headless --grpc --aggregate-engine-logging
    --disable-async-output-proc --disable-mm-preprocessor-cache --disable-fastapi-docs
    --enable-multimodal-encoder-data-parallel --data-parallel-multi-port-external-lb""".split()
)
