"""Turns an engine's log into the cause of its failure and a next step."""

import re

from gates.common.units import clip

# Specific causes first: vLLM wraps each of them in several general errors.
_CAUSES = [
    (
        r"estimated maximum model length is (\d+)",
        "its context does not fit the KV cache; try --max-model-len {0}",
    ),
    (
        r"To serve at least one request with the model",
        "its context does not fit the KV cache; lower --max-model-len",
    ),
    (
        r"is less than desired GPU memory utilization",
        "too little GPU memory was free; stop other GPU users or lower --gpu-memory-utilization",
    ),
    (
        r"No available memory for the cache blocks",
        "the weights leave no room for a KV cache; raise --gpu-memory-utilization or quantize",
    ),
    (
        r"CUDA out of memory|not enough GPU memory",
        "the GPU ran out of memory; lower --gpu-memory-utilization or --max-num-seqs",
    ),
    (r"exceeds available Mamba cache", "the Mamba cache is too small; lower --max-num-seqs"),
    (
        r"Error in memory profiling",
        "another process freed GPU memory during start-up; try again on a quiet GPU",
    ),
    (
        r"than the derived max_model_len",
        "--max-model-len is beyond what the model supports; lower it",
    ),
    (
        r"unrecognized arguments: (.+)",
        "this engine version does not know {0}; remove it or change the image",
    ),
    (r"Address already in use", "its port is taken; stop whatever listens there"),
    (
        r"EngineCore encountered a fatal error|EngineDeadError",
        "the engine core crashed while serving; its log has the traceback",
    ),
]
_ERROR_LINE = re.compile(r"\b(?:\w*(?:Error|Exception)|error): .+")
_HARMLESS = re.compile(r"Engine core initialization failed|\b(?:WARNING|INFO)\b")


def explain_log(log: str) -> str | None:
    for pattern, cause in _CAUSES:
        if match := re.search(pattern, log):
            return cause.format(*(clip(group) for group in match.groups()))
    lines = [line for line in log.splitlines() if not _HARMLESS.search(line)]
    errors = _ERROR_LINE.findall("\n".join(lines))
    return f"its log says {clip(errors[-1], 200)!r}" if errors else None
