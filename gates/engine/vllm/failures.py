"""The lines with which vLLM says why it has failed."""

import re

# Specific causes first: vLLM wraps each of them in several general errors.
CAUSES = [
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
]
TOO_LITTLE_KV = re.compile(
    "estimated maximum model length|To serve at least one request with the model"
    "|No available memory for the cache blocks|exceeds available Mamba cache"
)
CRASH = re.compile(r"EngineCore encountered a fatal error|EngineDeadError")
FIRST_FAILURE = re.compile(r"WorkerProc (?:failed|hit an exception)|EngineCore (?:failed|encount)")
WRAPPER = re.compile(r"initialization failed|EngineDeadError|[Ss]ee stack trace|: cancelled")
