"""Keeps secrets out of everything that is stored in the database or shown.

A recipe's secrets are found by where they stand: under a name such as `api_key`, at any depth of
JSON and `name=value`, or before the host of a URL. They are then masked in every other text too.
Each pattern here takes time in proportion to its text.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import unquote

from gatekeeper.recipes.recipe import Recipe
from gates.results import Sample

MASK = "[redacted]"
MIN_LENGTH = 6  # a shorter value would also match ordinary words; its place still gives it away
MAX_A_RECIPE = 200  # that are searched for, since each slows the masking of every text
MAX_DEPTH = 8  # of text inside JSON inside text

_SECRET_NAME = re.compile(
    r"(?:token|key|secret|password|passwd|passphrase|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pass|pat))(?:$|_(?!FILE|PATH|IDS?$))|(?<![a-z])(?:auth|sig|signature)$|_pwd$",
    re.IGNORECASE,
)
# A model's vocabulary, and settings about keys and tokens.
_HARMLESS_NAME = re.compile(
    r"(?:^|[_.-])(?:(?:[be]os|pad|unk|sep|cls|mask|stop|start|end|image|video|audio)[_-]token"
    r"|(?:token|key|auth)_(?:type|mode|method|limit|budget|length|size|prefix|heads?|value_heads))$",
    re.IGNORECASE,
)
# `name=value`, `name: value` and their quoted forms. The value is looked at, and not passed over,
# since it may hold another pair.
_NAME = re.compile(r"""(?<![\w.-])([\w.-]++)\\?["']?(?:=|:\s?)""")
_VALUE = re.compile(
    r"""
      (?:\[(?=\\?["']))?
      (?: \\?"((?:[^"\\]|\\[^"]){1,4096}+) | '([^']{1,4096}+)
        | (?:(?:Basic|Bearer|Digest|Token)(?:\ |%20))?+([^\s"';,&{}\[\]\\]{1,4096}+) )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_SCHEME = re.compile(r"(?:Basic|Bearer|Digest|Token)(?: |%20)", re.IGNORECASE)
# A URL's password, and its user too where that stands alone or is as long as a token.
_IN_URL = re.compile(
    r"""
      (?P<before> :// (?:[^\s/:@"']{0,15}+:)?+ ) (?<!ssh://) (?!git@)
      (?P<secret> [^\s/?\#"']{1,2000}(?=@)
                | (?:(?<=:)|[^\s/:@"']{16,200}+:) (?!\d++[/?\#]) [^\s@"']{1,200}+(?=@) )
    """,
    re.VERBOSE,
)
_PATTERNS = [
    _IN_URL,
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


def is_secret(name: str) -> bool:
    """Tells whether a name holds a secret. `--max-num-batched-tokens` and key paths do not."""
    return bool(_SECRET_NAME.search(name)) and not _HARMLESS_NAME.search(name)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    """Yields where a setting's text has a value under a secret name, or a URL has credentials."""
    passed = 0
    for name in _NAME.finditer(text):
        if (
            name.end() >= passed
            and is_secret(name[1])
            and (found := _VALUE.match(text, name.end()))
        ):
            start, passed = found.span(found.lastindex or 0)
            if text[start] != "$" and text[start:passed] not in ("null", "true", "false", "None"):
                yield start, passed
    yield from (found.span("secret") for found in _IN_URL.finditer(text))


def _secrets_in(value: Any, depth: int = 0, secret: bool = False) -> Iterator[str]:
    """Yields the secrets of a JSON value, whose texts may be JSON or settings in their turn."""
    if depth > MAX_DEPTH:
        return
    if isinstance(value, dict):
        pair = isinstance(name := value.get("name"), str) and is_secret(name)  # as in a pod's env
        for key, item in value.items():
            holds_secret = is_secret(key) or (pair and key == "value")
            yield from _secrets_in(item, depth, holds_secret and not isinstance(item, dict))
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item, depth, secret)
    elif isinstance(value, str):
        if secret:
            yield value
        yield from (value[start:end] for start, end in _spans(value))
        if value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from _secrets_in(json.loads(value), depth + 1)


def _mask_in_place(value: Any) -> Any:
    """Masks by position, which catches secrets that are too short to search for."""
    if isinstance(value, dict):
        return {key: _mask_in_place(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_mask_in_place, value))
    if not isinstance(value, str):
        return value
    pieces, at = [], 0
    for start, end in sorted(_spans(value)):
        if start >= at:
            pieces += [value[at:start], MASK]
        at = max(at, end)
    return "".join([*pieces, value[at:]])


def _spellings(secret: str) -> set[str]:
    """Returns the forms in which a log or a command may repeat it."""
    bare = _SCHEME.sub("", secret, count=1) if _SCHEME.match(secret) else secret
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
        flags = recipe.args.flags
        parts = [recipe.env, flags, recipe.argv, recipe.placement.labels, dict(recipe.sidecar_env)]
        parts.append(recipe.options.get("host", {}).get("LogConfig"))
        self.add(*islice(dict.fromkeys(_secrets_in(parts)), MAX_A_RECIPE))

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
        for flag, values in args.flags.items():
            if values and is_secret(flag):
                args.set(flag, [MASK])
        masked = recipe.with_args(args).model_copy(update={"env": env})
        return Recipe.model_validate(self.settings(masked.model_dump()))
