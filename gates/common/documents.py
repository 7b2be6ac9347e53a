"""Reads the YAML and JSON that people write, and explains what is wrong with it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator
from pydantic_core import PydanticCustomError
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scanner import RoundTripScanner

from gates.common.errors import InputError, suggest
from gates.common.files import located, read_text, unfenced
from gates.common.scalars import Constructor, number

MAX_VALUES = 100_000
MAX_DEPTH = 40

_LINE_START = re.compile(r"^[ \xa0-]*(?:[\w.-]+:\xa0)?", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]+", re.MULTILINE)

T = TypeVar("T", bound=BaseModel)


@contextmanager
def named_file(name: str | Path, info: ValidationInfo) -> Iterator[Path]:
    """Locates a file that a document names, for a validator that reads it."""
    if not info.context:  # it came over the API, which must not read the server's files
        raise ValueError(f"'{name}' is a file. Send the policy with `gatekeeper submit --policy`.")
    try:
        yield located(info.context["folder"], name)
    except InputError as error:
        raise ValueError(str(error)) from None


_PATTERNS: dict[str, str] = {}


class Strict(BaseModel):
    """Refuses unknown keys, since a limit that is silently ignored is a wrong verdict."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        for key in data:
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        return data


def load(path: Path, model: type[T], **context: Any) -> T:
    """Reads a document. Its validators get its folder in the context, for relative paths."""
    text = _tidy(read_text(path))
    tree = _parse(text, path)
    data = _within_limits(tree, path)
    try:
        return model.model_validate(
            {} if data is None else data, context={"folder": path.absolute().parent, **context}
        )
    except ValidationError as error:
        raise InputError(
            explain(error.errors(), str(path), _with_lines(tree, text, path))
        ) from None


def documents_in(path: Path) -> list[Any]:
    """Returns each document in a file that is not empty, to tell what kind of file it is."""
    trees = _parse(_tidy(read_text(path)), path, several=True)
    return [each for each in _within_limits(trees, path) if each not in (None, [], {})]


def validate(data: Any, model: type[T], source: str) -> T:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(explain(error.errors(), source, data)) from None


def pattern(expression: str, in_words: str) -> str:
    """Returns a field's regular expression, and keeps what an error is to say in its place."""
    _PATTERNS[expression] = in_words
    return expression


def explain(errors: Sequence[Mapping[str, Any]], source: str, tree: Any) -> str:
    """Writes pydantic's errors one a line, with the line number where `tree` knows it."""
    lines = []
    for error in errors[:5]:
        context = error.get("ctx", {})
        steps = [*error["loc"], *([context["key"]] if error["type"] == "unknown_key" else [])]
        field, line = _locate(tree, steps, keep_last=error["type"] == "missing")
        place = f"{source}, line {line}" if line else source
        lines.append(": ".join(filter(None, [place, field, _cause(error)])))
    return "\n".join(lines)


def _cause(error: Mapping[str, Any]) -> str:
    context = error.get("ctx", {})
    match error["type"]:
        case "missing":
            return "is required. Add it."
        case "union_tag_invalid":
            choices = context["expected_tags"].replace("'", "").split(", ")
            return f"'{context['tag']}' is not known. {suggest(context['tag'], choices)}"
        case "union_tag_not_found":
            return f"needs the key {context['discriminator']}."
        case "string_pattern_mismatch":
            return f"should be {_PATTERNS.get(context['pattern'], 'in another form')}."
        case "model_type" | "dict_type" | "model_attributes_type":
            return "should be a mapping of `key: value` lines."
    message: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return message if message.endswith((".", "?")) else f"{message}."


def _locate(node: Any, steps: list[Any], keep_last: bool) -> tuple[str, int | None]:
    field, line = "", None
    for position, step in enumerate(steps, 1):
        in_list = isinstance(node, list) and isinstance(step, int) and step < len(node)
        if in_list or (isinstance(node, dict) and step in node):
            if marks := getattr(getattr(node, "lc", None), "data", None):
                line = marks[step][0] + 1 if step in marks else line
            node = node[step]
        elif not (keep_last and position == len(steps)):
            continue  # a union's tag, which the user never wrote
        field += f"[{step}]" if in_list else f".{step}"
    return field.removeprefix("."), line


def _parse(text: str, path: Path, several: bool = False) -> Any:
    """Parses JSON as JSON, since YAML would split an escaped emoji in two, and the rest as YAML."""
    try:
        tree = json.loads(
            text,
            object_pairs_hook=_distinct_keys,
            parse_constant=str,
            parse_float=lambda written: number(float(written), written),
        )
    except (ValueError, RecursionError):
        return _parse_yaml(text, path, several)  # whose errors also say more about broken JSON
    return [tree] if several else tree


def _distinct_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return mapping


def _with_lines(tree: Any, text: str, path: Path) -> Any:
    """Returns a tree that knows its line numbers, for an error. JSON's parser keeps none."""
    with suppress(InputError):
        return _parse_yaml(text, path)
    return tree


def _tidy(text: str) -> str:
    """Undoes what editors and web pages do to a document. Line numbers stay as they were."""
    # YAML would take a non-breaking space as part of a key, and refuses JSON's tabs.
    text = _LINE_START.sub(lambda match: match[0].replace("\xa0", " "), unfenced(text))
    if text.lstrip().startswith(("{", "[")):
        return _INDENT.sub(lambda match: match[0].expandtabs(), text)
    return text


class _Scanner(RoundTripScanner):
    """Refuses deep brackets at once. Each open one slows the reading of all that follows."""

    def fetch_flow_collection_start(self, *arguments: Any, **options: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise RecursionError
        super().fetch_flow_collection_start(*arguments, **options)


def _parse_yaml(text: str, path: Path, several: bool = False) -> Any:
    yaml = YAML()
    yaml.Scanner, yaml.Constructor = _Scanner, Constructor
    try:
        return list(yaml.load_all(text)) if several else yaml.load(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        # The library's own text for a duplicate quotes both values, which may be secrets.
        cause = str(error.problem).split(" with value")[0]
        fix = "Keep one" if isinstance(error, DuplicateKeyError) else "Check indents and quotes"
        fix = "Indent with spaces, not tabs" if "'\\t'" in cause else fix
        raise InputError(f"{path}, line {mark.line + 1}: {cause}. {fix}.") from None
    except RecursionError:
        raise InputError(f"{path}: nested more than {MAX_DEPTH} levels deep.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"{path}: not YAML: {str(error).splitlines()[0]}.") from None


def _within_limits(tree: Any, path: Path) -> Any:
    try:
        return _plain(tree, iter(range(MAX_VALUES)), depth=0)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def _plain(node: Any, budget: Iterator[int], depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep.")
    if next(budget, None) is None:
        raise ValueError(f"more than {MAX_VALUES:,} values once its aliases are expanded.")
    if isinstance(node, dict):
        return {str(key): _plain(value, budget, depth + 1) for key, value in node.items()}
    if isinstance(node, list):
        return [_plain(item, budget, depth + 1) for item in node]
    if isinstance(node, bool | ScalarBoolean):
        return bool(node)
    return node if node is None or isinstance(node, int | float) else str(node)
