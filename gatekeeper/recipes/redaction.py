"""Keeps secrets out of everything that is stored in the database or shown."""

import json
import re
from collections.abc import Iterable
from itertools import islice
from typing import Any
from urllib.parse import unquote

from gatekeeper.recipes.credentials import IN_URL, SCHEME, is_secret, secrets_in, spans
from gatekeeper.recipes.recipe import Recipe
from gates.results import Sample

MASK = "[redacted]"
MIN_LENGTH = 6  # a shorter value would also match ordinary words; its place still gives it away
MAX_A_RECIPE = 200  # that are searched for, since each slows the masking of every text

_PATTERNS = [
    IN_URL,
    *map(
        re.compile,
        (
            r"(?P<before>(?:api_key|hf_token|'token|password|secret|access_key)': \[?')[^']+",
            r"(?P<before>--(?:api|hf)[-_](?:key|token)[= ]++['\"]?)(?![\[$])[^\s'\"]+",
            r"(?P<before>\bBearer )(?![\[$])[\w.~+/=-]{8,}",
            r"(?P<before>(?i:authorization)[\"']?[=:] ?[\"']?Basic(?: |%20))[\w+/=]+",
            r"(?P<before>\b)hf_[A-Za-z0-9]{20,}",
        ),
    ),
]
# Our own identifiers and enumerations, which a secret must not garble by coincidence.
_STRUCTURE = frozenset(
    {"id", "lane", "kind", "phase", "verdict", "outcome", "status", "gate", "code", "sha256"}
    | {"step", "severity", "better", "parent", "evidence", "baseline_evidence", "transcript"}
)


def _mask_in_place(value: Any) -> Any:
    """Masks by position, which catches secrets that are too short to search for."""
    if isinstance(value, dict):
        return {key: _mask_in_place(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_mask_in_place, value))
    if not isinstance(value, str):
        return value
    pieces, at = [], 0
    for start, end in sorted(spans(value)):
        if start >= at:
            pieces += [value[at:start], MASK]
        at = max(at, end)
    return "".join([*pieces, value[at:]])


def _spellings(secret: str) -> set[str]:
    """Returns the forms in which a log or a command may repeat it."""
    bare = SCHEME.sub("", secret, count=1) if SCHEME.match(secret) else secret
    halves = {half for half in bare.split(":", 1) if len(half) >= 16}  # of a URL's credentials
    return {secret, bare, unquote(bare), json.dumps(bare)[1:-1], *halves}


class Redactor:
    def __init__(self) -> None:
        self._known: list[str] = []

    def add(self, *values: str | None) -> None:
        forms = {form for value in values if value for form in _spellings(value)}
        new = {form for form in forms if len(form) >= MIN_LENGTH and MASK not in form}
        self._known = sorted({*self._known, *new}, key=len, reverse=True)

    def learn(self, recipe: Recipe) -> None:
        logging = recipe.options.get("host", {}).get("LogConfig", {}).get("Config") or {}
        named = [*recipe.env.items(), *recipe.placement.labels.items(), *logging.items()]
        named += recipe.sidecar_env
        named += [(flag, each) for flag, values in recipe.args.flags.items() for each in values]
        found = [value for name, value in named if is_secret(name)]
        found += secrets_in([*recipe.argv, *(value for _, value in named)])
        self.add(*islice(dict.fromkeys(found), MAX_A_RECIPE))

    def text(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, MASK)
        for pattern in _PATTERNS:
            text = pattern.sub(rf"\g<before>{MASK}", text)
        return text

    def data(self, value: Any, kept: frozenset[str] = frozenset()) -> Any:
        """Masks every text in a JSON value, except under the keys in `kept`."""
        if isinstance(value, dict):
            return {
                key: item
                if key in kept or (key in _STRUCTURE and isinstance(item, str))
                else self.data(item, kept)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.data(item, kept) for item in value]
        return self.text(value) if isinstance(value, str) else value

    def settings(self, value: Any) -> Any:
        """Does what `data` does, and masks by position too. It is for text that quotes settings."""
        return _mask_in_place(self.data(value))

    def samples(self, samples: Iterable[Sample]) -> list[Any]:
        """Returns them as JSON that is judged as they were, even if a key is a common word."""
        return [self.data(each.model_dump(mode="json"), each.identifiers) for each in samples]

    def recipe(self, recipe: Recipe) -> Recipe:
        self.learn(recipe)
        env = {name: MASK if is_secret(name) else value for name, value in recipe.env.items()}
        args = recipe.args
        args.overwrite(is_secret, MASK)
        masked = recipe.with_args(args).model_copy(update={"env": env})
        return Recipe.model_validate(self.settings(masked.model_dump()))
