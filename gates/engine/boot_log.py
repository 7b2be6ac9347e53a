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
]
_TOO_LITTLE_KV = re.compile(
    "estimated maximum model length|To serve at least one request with the model"
    "|No available memory for the cache blocks|exceeds available Mamba cache"
)
_CRASH = re.compile(r"EngineCore encountered a fatal error|EngineDeadError")
_FIRST_FAILURE = re.compile(r"WorkerProc (?:failed|hit an exception)|EngineCore (?:failed|encount)")
_ERROR_LINE = re.compile(r"\b(?:\w*(?:Error|Exception)|error): .+")
_HARMLESS = re.compile(r"\b(?:WARNING|INFO|DEBUG)\b|Warning: ")
_CLOCK = re.compile(r"\b(?:INFO|WARNING) \d\d-\d\d (\d\d):(\d\d):(\d\d(?:\.\d+)?)")
_WRAPPER = re.compile(r"initialization failed|EngineDeadError|[Ss]ee stack trace|: cancelled")


def explain_log(log: str) -> str | None:
    log = _without_harmless_lines(log)
    for pattern, cause in _CAUSES:
        if match := re.search(pattern, log):
            return cause.format(*(clip(group) for group in match.groups()))
    error = _root_error(log)
    if _CRASH.search(log):
        said = f"says {error!r}" if error else "has the traceback"
        return f"the engine core crashed while serving; its log {said}"
    return f"its log says {error!r}" if error else None


def compiled_afresh(log: str) -> bool:
    """Tells whether a start compiled its graphs, whose scratch memory vLLM counts as taken."""
    return "Compiling a graph for" in log


def ran_out_of_kv(log: str) -> bool:
    return bool(_TOO_LITTLE_KV.search(_without_harmless_lines(log)))


def found_port_taken(log: str, port: str) -> bool:
    """Tells whether an engine died because `port` was taken, and not some other port of its own."""
    error = _root_error(_without_harmless_lines(log)) or ""
    named = set(re.findall(r"\b\d{4,5}\b", error))  # vLLM's error for its API's port names none
    return "[Errno 98] Address already in use" in error and named <= {port}


def start_seconds(log: str) -> float | None:
    """Reads how long a start took from its log's clock. The imports before that are left out."""
    start, ready, _ = log.partition("Application startup complete")
    times = [3600 * int(h) + 60 * int(m) + float(s) for h, m, s in _CLOCK.findall(start)]
    return (times[-1] - times[0]) % 86400 if ready and len(times) > 1 else None


def _without_harmless_lines(log: str) -> str:
    return "\n".join(line for line in log.splitlines() if not _HARMLESS.search(line[:200]))


def _root_error(log: str) -> str | None:
    """Returns the error of the process that failed first, or else the log's last."""
    first = _FIRST_FAILURE.search(log)
    found = _ERROR_LINE.findall(log, first.end() if first else 0)
    errors = [each for each in found if not _WRAPPER.search(each)]
    return clip(errors[0 if first else -1], 200) if errors else None
