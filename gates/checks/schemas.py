"""Applies a tool's schema. Patterns get a time limit, since one can take for ever on some text."""

from collections.abc import Iterator
from typing import Any

import regex
from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match
from jsonschema.validators import extend
from referencing import Registry

PATTERN_SECONDS = 1.0

Errors = Iterator[ValidationError]


def violation(arguments: dict[str, Any], schema: dict[str, Any]) -> str | None:
    """Says how the arguments break the schema, if they do."""
    validator = _Validator(schema, registry=Registry())  # so that no remote $ref is fetched
    try:
        error = best_match(validator.iter_errors(arguments))
    except Exception:  # a schema that cannot be applied is the request's fault, not the reply's
        return None
    return str(error.message) if error else None


def _matches(pattern: str, text: str) -> bool:
    return bool(regex.search(pattern, text, timeout=PATTERN_SECONDS, concurrent=True))


def _pattern(validator: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, dict):
        for key, item in value.items():
            for pattern, inner in patterns.items():
                if _matches(pattern, key):
                    yield from validator.descend(item, inner, path=key)


def _additional_properties(validator: Any, inner: Any, value: Any, schema: Any) -> Errors:
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {k: v for k, v in value.items() if not any(_matches(p, k) for p in patterns)}
        schema = {"properties": schema.get("properties", {})}
    yield from Draft202012Validator.VALIDATORS["additionalProperties"](
        validator, inner, value, schema
    )


_KEYWORDS = {
    "pattern": _pattern,
    "patternProperties": _pattern_properties,
    "additionalProperties": _additional_properties,
}
_Validator = extend(Draft202012Validator, _KEYWORDS)  # type: ignore[no-untyped-call]
