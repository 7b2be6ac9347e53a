"""What is known of engines' flags: their spellings, their values, and what vLLM makes of them."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

Flags = dict[str, list[str]]

_SYNONYMS = {
    "-m": "--model",
    "--model-path": "--model",
    "-a": "--alias",
    "-hf": "--hf-repo",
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
_SWITCH = re.compile(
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
_SEVERAL_VALUES = re.compile(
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


def canonical(flag: str) -> str:
    """Returns a flag's usual spelling. vLLM takes underscores for dashes before a JSON key."""
    name, dot, key = flag.partition(".")
    name = name.replace("_", "-")
    return _SYNONYMS.get(name, name) + dot + key


def setting_of(flag: str) -> str:
    """Returns the flag that `--x.key`, `--no-x` and `--x` all set: `--x`."""
    return re.sub("^--no-", "--", canonical(flag).partition(".")[0])


def opposite(flag: str) -> str:
    name = canonical(flag)
    return setting_of(name) if name.startswith("--no-") else f"--no-{name.removeprefix('--')}"


def takes_value(flag: str, position: int) -> bool:
    """Tells whether the word at that position after a flag, counted from 0, is its value."""
    return bool(_SEVERAL_VALUES.fullmatch(flag) or not (position or _SWITCH.fullmatch(flag)))


def effective(given: Iterable[tuple[str, list[str]]]) -> Flags:
    """Returns what vLLM makes of flags in that order.

    The last of each counts, and `--x.key` flags together replace any `--x` with its JSON.
    """
    last: dict[str, tuple[str, list[str]]] = {}
    by_keys: dict[str, dict[str, Any]] = {}
    for flag, values in given:
        name, _, path = flag.partition(".")
        if path:
            put(by_keys.setdefault(name, {}), path, values)
        else:
            last[setting_of(flag)] = flag, values
    return dict(last.values()) | {name: [json.dumps(keys)] for name, keys in by_keys.items()}


def json_object(values: Sequence[str] | None) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(" ".join(values or [])), dict):
            return parsed
    return None


def put(document: dict[str, Any], path: str, values: Sequence[str]) -> None:
    """Sets a key as `--x.path value` would. With `+` after the path, it adds to a list."""
    *parents, key = path.split(".")
    for parent in parents:
        if not isinstance(document.get(parent), dict):
            document[parent] = {}
        document = document[parent]
    text = " ".join(values)
    if key.endswith("+"):
        had = document.get(key := key.removesuffix("+"))
        document[key] = [*(had if isinstance(had, list) else []), *text.split(",")]
        return
    try:
        document[key] = json.loads(text)
    except (ValueError, RecursionError):
        document[key] = suffixed_number(text) or text


def suffixed_number(text: str) -> int | None:
    """Reads `1.5k` as 1,500 and `2K` as 2,048, as vLLM does."""
    if not (found := re.fullmatch(r"(\d{1,15}(?:\.\d+(?=[kmgt]))?)([kmgtKMGT])", text)):
        return None
    base = 1024 if found[2].isupper() else 1000
    return int(float(found[1]) * base ** ("kmgt".index(found[2].lower()) + 1))


def delete(document: dict[str, Any], path: str) -> None:
    key, _, rest = path.partition(".")
    if not rest:
        document.pop(key, None)
    elif isinstance(document.get(key), dict):
        delete(document[key], rest)


def by_key(flags: Flags) -> Flags:
    """Returns them with each JSON object taken apart into `--x.key` flags."""
    parts: Flags = {}
    for flag, values in flags.items():
        document = json_object(values)
        parts |= _leaves(flag, document) if document else {flag: values}
    return parts


def _leaves(prefix: str, document: dict[str, Any], levels: int = 4) -> Flags:
    leaves: Flags = {}
    for key, value in document.items():
        if isinstance(value, dict) and value and levels:
            leaves |= _leaves(f"{prefix}.{key}", value, levels - 1)
        else:
            leaves[f"{prefix}.{key}"] = [value if isinstance(value, str) else json.dumps(value)]
    return leaves
