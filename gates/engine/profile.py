"""What a profile says of an engine: its command, what it serves, its metrics and its log."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import PurePosixPath
from typing import Any

from gates.common.units import clip, plain_text

Flags = Mapping[str, list[str]]  # that take effect, each in its usual spelling
Variables = Mapping[str, str]

ERROR_LINE = re.compile(r"\b(?:\w*(?:Error|Exception)|error): .+")
_HARMLESS = re.compile(r"\b(?:WARNING|INFO|DEBUG)\b|Warning: ")
_SCALES = {"": 1, "k": 1000, "K": 1024, "m": 10**6, "M": 2**20}


class EngineProfile:
    """The defaults hold for any OpenAI-compatible server. A profile overrides what it knows."""

    # Its command.

    marker = ""  # that its program's or its module's name contains
    servers: tuple[str, ...] = ()  # programs and modules that start it without the word `serve`
    synonyms: Mapping[str, str] = {}  # the usual spelling of each flag that has another
    default_ports: tuple[str, ...] = ("8000",)  # several, if its versions differ
    port_variable = ""
    model_flag = "--model"
    names_flag: str | None = None  # that gives the names which clients use
    has_several_names = False
    context_flags: tuple[str, ...] = ()
    capacity_flags: tuple[str, ...] = ()
    adapter_flags: tuple[str, ...] = ()  # whose values give adapters their names
    offload_flags: tuple[str, ...] = ()
    tool_flags: tuple[str, ...] = ()  # without one of them it calls no tool
    tensor_flags: tuple[str, ...] = ()
    # Patterns for the names of flags, without their dashes.
    numerical_settings: tuple[str, ...] = (
        *("^model(-tag|-path|-url)?$", "revision", "^tokenizer(-path|-mode)?$", "lora"),
        *("dtype", "quant", "(fp|int)[48]", "kv-scales", "load-format"),
        *("rope", "yarn", "sliding-window", "^hf-(overrides|config-path)$"),
    )
    behavioural_settings: tuple[str, ...] = (
        *("template", "jinja", "parser", "reasoning", "think", "tool", "middleware"),
        *("generation-config", "sampl", "^temp", "top-[kp]", "min-p", "penalty", "logits-proc"),
        *("structured", "guided", "grammar"),
    )
    key_variable: str | None = None
    variable_prefixes: tuple[str, ...] = ()
    pins_weights = False  # it loads from the hub's cache, at the revision that a flag gives
    can_be_rehearsed = False
    packages: tuple[str, ...] = ()  # of Python, whose import is much of a start

    def recognises(self, launcher: Sequence[str]) -> bool:
        return any(self.marker in PurePosixPath(word).name for word in launcher)

    def has_negation(self, switch: str) -> bool:
        """Tells whether `--no-x` turns that switch off."""
        return True

    def declared_context(self, flags: Flags) -> int | None:
        """Returns the most context that its flags allow, if they limit it."""
        given = ["".join(values) for flag, values in flags.items() if flag in self.context_flags]
        found = re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([kKmM]?)", given[-1] if given else "")
        return (found and int(float(found[1]) * _SCALES[found[2]])) or None

    def tensor_parallel(self, flags: Flags) -> int:
        return number(flags, *self.tensor_flags)

    def gpus_needed(self, flags: Flags) -> int:
        """Returns the cards that all its kinds of parallelism take together."""
        return self.tensor_parallel(flags) * prod(self.other_parallel_sizes(flags))

    def other_parallel_sizes(self, flags: Flags) -> list[int]:
        return []

    def sign_of_other_machines(self, flags: Flags, env: Variables, cards: int) -> str | None:
        return "--nnodes" if number(flags, "--nnodes") > 1 else None

    def kernel_caches(self, flags: Flags, env: Variables) -> dict[str, PurePosixPath]:
        """Returns the folders in which a start leaves its compiled kernels, by their names."""
        return {}

    def reloads_adapters(self, env: Variables) -> bool:
        """Tells whether a request loads an adapter that a restart has dropped."""
        return False

    # An entry of its /v1/models.

    owner: str | None = None  # in `owned_by`
    checkpoint_pages: tuple[str, ...] = ()  # that have its `model_path`, if the entry does not

    def checkpoint(self, entry: Mapping[str, Any]) -> str | None:
        return entry.get("root")

    def context(self, entry: Mapping[str, Any]) -> int | None:
        return entry.get("max_model_len")

    # Its /metrics.

    series: Mapping[str, str] = {}  # the field of `EngineMetrics` that each one adds to
    idle_series: tuple[str, ...] = ()  # that are there, at zero, while their feature is off

    # Its log.

    causes: Sequence[tuple[str, str]] = (
        (r"CUDA out of memory|not enough GPU memory", "the GPU ran out of memory"),
        (
            r"unrecognized arguments: (.+)",
            "this engine version does not know {0}; remove it or change the image",
        ),
        (r"Address already in use", "its port is taken; stop whatever listens there"),
    )

    def explain(self, log: str) -> str | None:
        """Returns the cause of its failure, with a next step if one is known."""
        log = without_harmless_lines(log)
        for pattern, cause in self.causes:
            if match := re.search(pattern, log):
                return cause.format(*(clip(group) for group in match.groups()))
        return self.quote_error(log)

    def quote_error(self, log: str) -> str | None:
        return f"its log says {error!r}" if (error := self.root_error(log)) else None

    def root_error(self, log: str) -> str | None:
        return clip(errors[-1], 200) if (errors := ERROR_LINE.findall(log)) else None

    def found_port_taken(self, log: str, port: str) -> bool:
        """Tells whether it died because `port` was taken, and not some other port of its own."""
        error = self.root_error(without_harmless_lines(log)) or ""
        named = set(re.findall(r"\b\d{4,5}\b", error))  # the error for the API's port names none
        return "[Errno 98] Address already in use" in error and named <= {port}

    def compiled_afresh(self, log: str) -> bool:
        """Tells whether a start compiled its graphs, which leaves it less KV cache."""
        return False

    def ran_out_of_kv(self, log: str) -> bool:
        return False

    def kv_tokens(self, log: str) -> int | None:
        return None

    def start_seconds(self, log: str) -> float | None:
        return None

    def settings(self, log: str) -> dict[str, str]:
        """Returns the settings that it really runs with."""
        return {}

    def arguments_line(self, log: str) -> str:
        return ""

    def logged_arguments(self, log: str) -> dict[str, Any] | None:
        """Returns the arguments that it says it parsed. One that is no literal is Ellipsis."""
        return None

    def capacity(self, flags: Flags, log: str) -> int | None:
        """Returns how many sequences it runs at once."""
        given = [value for flag in self.capacity_flags for value in flags.get(flag) or []]
        return next((int(value) for value in given if value.isdecimal()), None)


def number(flags: Flags, *spellings: str, default: int = 1) -> int:
    values = ("".join(flags.get(flag) or []) for flag in spellings)
    return max((int(value) for value in values if value.isdecimal()), default=default)


def without_harmless_lines(log: str) -> str:
    return "\n".join(
        line for line in plain_text(log).splitlines() if not _HARMLESS.search(line[:200])
    )
