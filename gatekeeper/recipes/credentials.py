"""Finds the secrets in a setting by where they stand, in time that is in proportion to its text.

That is under a name such as `api_key`, at any depth of JSON and `name=value`, or before a host.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

MAX_DEPTH = 8  # of JSON inside text inside JSON

_SECRET_NAME = re.compile(
    r"(?:token|keys?|secrets?|passwords?|passwd|passphrase|credentials?|authorization|cookie"
    r"|(?<![a-z])(?:pass|pat))(?:$|_(?!FILE|PATH))|(?<![a-z])(?:auth|sig|signature|pwd)$",
    re.IGNORECASE,
)
# Whatever stands under one of these is a secret. Under `cache_key` it may be a plain word.
_CERTAIN_NAME = re.compile(
    r"(?:api[-_]?keys?|access[-_]?key|secrets?|pass(?:words?|wd|phrase)|pwd|credentials?"
    r"|authorization|^token)$",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(r"[a-z_]{1,12}|[A-Z][a-z]{1,11}|[\d.]{1,9}|[<\[].*", re.DOTALL)
_NO_VALUE = re.compile(r"\$.*|--.*|null|true|false|None", re.DOTALL)
# What comes before a value: `name=`, `"name": `, `name: ` or `--name `.
_NAME = re.compile(
    r"""
      (?<![\w.-]) (?: (?P<flag>--[\w.-]++) (?:\ ++|\\?["'],\ ?)
                   | (?P<name>[\w.-]++) (?: \\?["']?\ {0,8}= | \\?["']: | (?P<prose>:) ) \ {0,8} )
    """,
    re.VERBOSE,
)
_VALUE = re.compile(
    r"""
      (?:\[(?=\\?["']))?
      (?: \\?"((?:[^"\\]|\\[^"]){1,4096}+) | '([^']{1,4096}+)
        | ((?:[^\s"';,&{}\[\]\\]|[,&](?![\w-]{1,80}=|[\s"'\\]|$)){1,4096}+) )
    """,
    re.VERBOSE,
)
SCHEME = re.compile(r"[A-Za-z]{4,12}(?: |%20)(?=\S)")  # Basic, Bearer and so on
# A URL's password, and its user too where that stands alone or is as long as a token.
IN_URL = re.compile(
    r"""
      (?P<before> :// (?:[^\s/:@"']{0,15}+:)?+ ) (?<!ssh://) (?!git@)
      (?P<secret> [^\s/?\#"']{1,2000}(?=@)
                | (?:(?<=:)|[^\s/:@"']{16,200}+:) (?!\d++[/?\#]) [^\s@"']{1,200}+(?=@) )
    """,
    re.VERBOSE,
)
_BEFORE_A_HOST = re.compile(r"""(?<![^\s"'=,])\w++:(?P<secret>[^\s/:@"']{1,200}+)@(?!sha256)""")


def is_secret(name: str) -> bool:
    """Tells whether a flag or a variable holds a secret. A key's path does not."""
    return name != "PWD" and bool(_SECRET_NAME.search(name))


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yields where a text has a secret. JSON is read as text here, so that its form is kept."""
    passed = 0
    for before in _NAME.finditer(text):
        name, start = before["flag"] or before["name"], before.end()
        if start < passed or not is_secret(name):
            continue
        if name.lower().endswith("authorization") and (scheme := SCHEME.match(text, start)):
            start = scheme.end()
        if found := _VALUE.match(text, start):
            start, passed = found.span(found.lastindex or 0)
            # A script may well say "no API key: running open".
            if _counts(text[start:passed], _is_certain(name) and not before["prose"]):
                yield start, passed
    if "@" in text:
        for pattern in (IN_URL, _BEFORE_A_HOST):
            yield from (found.span("secret") for found in pattern.finditer(text))


def secrets_in(value: Any, under: str = "", depth: int = 0) -> Iterator[str]:
    """Yields the secrets of a JSON value, whose texts may be JSON or settings in their turn."""
    if isinstance(value, dict):
        named = str(value.get("name"))  # as in a pod's variables
        for key, item in value.items():
            name = named if key == "value" and is_secret(named) else key
            inherits = _is_certain(under) and not is_secret(name) and key != "type"
            yield from secrets_in(item, "key" if inherits else name, depth)
    elif isinstance(value, list):
        for item in value:
            yield from secrets_in(item, under, depth)
    elif isinstance(value, str):
        if is_secret(under) and _counts(value, _is_certain(under)):
            yield value
        yield from (value[start:end] for start, end in spans(value))
        if depth < MAX_DEPTH and value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                yield from secrets_in(json.loads(value), depth=depth + 1)


def _is_certain(name: str) -> bool:
    return bool(_CERTAIN_NAME.search(name))


def _counts(value: str, certain: bool) -> bool:
    return not (_NO_VALUE.fullmatch(value) or (not certain and _PLAIN_VALUE.fullmatch(value)))
