"""Tells whether the flags that a candidate changes reach the engine.

A script may put flags of its own after the command's, and vLLM takes the last of each.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from gatekeeper.recipes.candidate import LANE_FLAGS, Candidate
from gatekeeper.recipes.credentials import is_secret
from gatekeeper.recipes.engine_args import FORWARDED, engine_commands
from gatekeeper.recipes.flags import Flags, by_key, canonical, setting_of, suffixed_number
from gatekeeper.recipes.launchers import FLAG
from gatekeeper.recipes.recipe import Recipe
from gatekeeper.recipes.remote_code import TRUST
from gates.common.shell import TooIntricate, nodes, source_of, unquote
from gates.common.units import clip

_FIX = "Change it there, or by the variable that the script reads"


@dataclass(frozen=True)
class Asked:
    """The flags in which a candidate differs from the baseline, a JSON flag key by key."""

    values: dict[str, list[str] | None]  # None for one that is removed
    by_keys: set[str]  # JSON flags of which it names only some keys
    before: Flags  # the baseline's own

    @classmethod
    def of(cls, candidate: Candidate, baseline: Recipe, recipe: Recipe) -> Self:
        before, after = (by_key(each.args.settings) for each in (baseline, recipe))
        values: dict[str, list[str] | None] = {
            flag: words
            for flag, words in after.items()
            if words != before.get(flag) and "$" not in "".join(words)
        }
        if not candidate.recipe:  # another script may well add what the old command had
            values |= dict.fromkeys(before.keys() - after.keys())
        named = set(map(canonical, candidate.args.set))
        fitted = {*LANE_FLAGS, "--model"} | ({recipe.profile.names_flag} - named)
        values = {f: v for f, v in values.items() if f not in fitted and not is_secret(f)}
        return cls(values, {setting_of(flag) for flag in named if "." in flag} - named, before)

    def missing_from(self, parsed: Flags, baselines: Flags, known: Collection[str]) -> str | None:
        """Names the first that vLLM did not parse as asked. Only `known` flags are compared."""
        got, had = by_key(parsed), by_key(baselines)
        kept = {f: v for f, v in had.items() if setting_of(f) in self.by_keys and f not in got}
        for flag, wanted in (kept | self.values).items():
            if setting_of(flag) in known and not _same(wanted, got.get(flag)):
                return (
                    f"It asks for {_written(flag, wanted)}, and vLLM gets "
                    f"{_written(flag, got.get(flag))}: its entrypoint sets that too. {_FIX}."
                )
        return None

    def missing_from_log(self, logged: dict[str, Any], baselines: dict[str, Any]) -> str | None:
        """Does the same by what two engines logged. That shows only a value that has not moved."""
        unmoved = {k: v for k, v in logged.items() if k in baselines and v == baselines[k]}
        flags = dict(_as_flags(unmoved))
        return self.missing_from(flags, {}, set(map(setting_of, flags)))

    def overridden_by(self, scripts: Iterable[str], logged: dict[str, Any] | None) -> str | None:
        """Names the first that a script sets after the command's, by reading the script.

        `logged` is from the baseline, and shows which of the script's flags are really in use.
        """
        late = {flag for script in scripts for flag in _late_flags(script)}
        asked = [flag for flag, value in self.values.items() if (flag, value) != (TRUST, [])]
        for flag in map(setting_of, asked):
            if flag in late and (logged is None or self._is_the_scripts(flag, logged)):
                return (
                    f"Its entrypoint sets {flag} after the command's own flags, "
                    f"and vLLM takes the last. {_FIX}."
                )
        return None

    def _is_the_scripts(self, flag: str, logged: dict[str, Any]) -> bool:
        """Tells whether the baseline logged a value for it that its command does not give."""
        name = flag[2:].replace("-", "_")
        if name not in logged:
            return False
        own = {each: words for each, words in self.before.items() if setting_of(each) == flag}
        got = by_key(dict(_as_flags({name: logged[name]})))
        return not own or not all(_same(words, got.get(each)) for each, words in own.items())


def _same(wanted: list[str] | None, got: list[str] | None) -> bool:
    if wanted is None or got is None or wanted == got:
        return wanted == got
    asked, parsed = (_number(" ".join(each)) for each in (wanted, got))
    return parsed is not None and asked == parsed


def _number(text: str) -> float | None:
    if text.lower() == "auto":  # as vLLM logs a length
        return -1
    with suppress(ValueError):
        return float(text)
    return suffixed_number(text)


def _written(flag: str, values: list[str] | None) -> str:
    return f"no {flag}" if values is None else clip(" ".join([flag, *values]), 200)


def _as_flags(logged: dict[str, Any]) -> Iterator[tuple[str, list[str]]]:
    for name, value in logged.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}", []
        elif isinstance(value, dict):
            yield f"--{flag}", [json.dumps(value, default=str)]
        elif isinstance(value, str | int | float):
            yield f"--{flag}", [str(value)]


def _late_flags(script: str) -> list[str]:
    """Lists the flags that come after `"$@"`, written out or through a variable."""
    late: list[str] = []
    for command in engine_commands(script):
        words = [unquote(source_of(word)) for word in command]
        forwards = [at for at, word in enumerate(words) if word in FORWARDED]
        late += words[forwards[0] + 1 :] if forwards else []
    variables = set(re.findall(r"\$\{?(\w+)", " ".join(late)))
    with suppress(TooIntricate):
        for node in nodes(script):
            if node.type == "variable_assignment" and source_of(node.children[0]) in variables:
                late += re.split(r"""[\s()"'=]+""", source_of(node))
    return [setting_of(word.partition("=")[0]) for word in late if FLAG.match(word)]
