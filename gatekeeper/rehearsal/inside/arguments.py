"""Notes the flags that vLLM's own parser ends up with, after scripts and config files."""

from __future__ import annotations

import os
from argparse import Action, ArgumentParser, Namespace
from typing import Any, NoReturn

from . import report

# What would need the network, a key or a second process. None of it bears on a reply.
_ALONE = {"host": None, "port": 0, "uds": None, "api_key": None, "disable_log_stats": True}
_ALONE |= {"api_server_count": 1, "otlp_traces_endpoint": None}


def watch() -> None:
    parser: Any = ArgumentParser
    get_values, parse_args, error = parser._get_values, parser.parse_args, parser.error
    given: dict[Action, list[str]] = {}  # the last of each, as vLLM takes it
    known: set[str] = set()

    def note_values(self: ArgumentParser, action: Action, words: list[str]) -> Any:
        if _is_vllms(self) and "--served-model-name" in self._option_string_actions:
            known.update(self._option_string_actions)
            given[action] = list(words)
        return get_values(self, action, words)

    def note_parsed(self: ArgumentParser, *more: Any, **options: Any) -> Any:
        parsed = parse_args(self, *more, **options)
        if _is_vllms(self) and known and "arguments" not in report.facts:  # later ones are defaults
            report.facts.update(arguments=_as_words(given, parsed), known_flags=sorted(known))
            vars(parsed).update({name: _ALONE[name] for name in _ALONE if name in parsed})
            os.environ.pop("VLLM_API_KEY", None)
        return parsed

    def note_error(self: ArgumentParser, message: str) -> NoReturn:
        if not _is_vllms(self):
            error(self, message)
        report.facts["stop"] = {"message": message, "kinds": ["ValueError"], "module": "argparse"}
        report.finish()

    parser._get_values, parser.parse_args, parser.error = note_values, note_parsed, note_error


def _is_vllms(parser: ArgumentParser) -> bool:
    return type(parser).__module__.startswith("vllm.")


def _as_words(given: dict[Action, list[str]], parsed: Namespace) -> list[str]:
    """Writes each flag once, in its long form, and the model as `--model`."""
    model = getattr(parsed, "model_tag", None) or parsed.model
    words = ["--model", model]
    for action, values in given.items():
        flags = [each for each in action.option_strings if each.startswith("--")]
        if not flags or action.dest == "model":
            continue
        negative = [each for each in flags if each.startswith("--no-")]
        if negative and getattr(parsed, action.dest) is False:
            flags = negative
        words += [flags[0], *values]
    return words
