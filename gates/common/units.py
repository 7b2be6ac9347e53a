"""Quantities as people write them: `10m` or `600`, `0.9` or `90%`, `49152` or `48k`."""

import re
from collections.abc import Iterable
from decimal import Decimal
from os.path import commonprefix
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, WithJsonSchema

_NUMBER = r"(\d+(?:\.\d+)?|\.\d+)"
LARGEST_PLAIN_RATIO = 10  # a larger number may be a percentage without its sign
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "min": 60, "m": 60, "h": 3600, "d": 86400}
_TIME_PART = re.compile(rf"{_NUMBER}\s*(ms|sec|s|min|m|h|d)\s*")


def _text(value: Any) -> str:
    return str(value).strip().lower()


def _seconds(value: Any) -> float:
    text = _text(value)
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not text or _TIME_PART.sub("", text):
        raise ValueError(f"'{value}' is not a duration. Write it like 90s, 10m, 1h30m or 600.")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in _TIME_PART.findall(text))


def _ratio(value: Any) -> float:
    if not (match := re.fullmatch(rf"{_NUMBER}\s*(%?)", _text(value))):
        raise ValueError(f"'{value}' is not a ratio. Write it like 0.9 or 90%.")
    if not match[2] and float(match[1]) > LARGEST_PLAIN_RATIO:
        written, times = f"{float(match[1]):g}", 100 * float(match[1])
        raise ValueError(
            f"{written} is unclear as a ratio. For a percentage, write {written}%. "
            f"For {written} times, write {times:g}%."
        )
    return float(match[1]) / (100 if match[2] else 1)


def _ratio_as_written(value: float) -> Any:
    """Returns it in a form that is read back as the same."""
    return f"{100 * value:.12g}%" if value > LARGEST_PLAIN_RATIO else float(value)


def _share(value: float) -> float:
    if value > 1:
        raise ValueError(f"{value:g} is more than all. For a percentage, write {value:g}%.")
    return value


def _tokens(value: Any) -> int:
    text = re.sub(r"[,_](?=\d{3}\b)", "", _text(value))
    if match := re.fullmatch(rf"{_NUMBER}\s*k", text):
        return round(float(match[1]) * 1024)
    if not text.isdecimal():
        raise ValueError(f"'{value}' is not a number of tokens. Write it like 49152 or 48k.")
    return int(text)


def _written(*examples: object) -> WithJsonSchema:
    return WithJsonSchema({"type": ["number", "string"], "examples": list(examples)})


Seconds = Annotated[
    float, BeforeValidator(_seconds), Field(ge=0, le=10 * 365 * 86400), _written("10m", 600)
]
Timeout = Annotated[Seconds, Field(gt=0)]
Ratio = Annotated[
    float,
    BeforeValidator(_ratio),
    PlainSerializer(_ratio_as_written, when_used="json"),
    _written(0.9, "90%"),
]
Share = Annotated[Ratio, AfterValidator(_share)]
Depth = Annotated[int, BeforeValidator(_tokens), Field(le=2**24), _written("48k", 49152)]
Tokens = Annotated[Depth, Field(gt=0)]


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + " s"
    whole = round(seconds)
    units = [("d", 86400), ("h", 3600), ("min", 60), ("s", 1)]
    first = next(index for index, (_, size) in enumerate(units) if whole >= size)
    (large, large_size), (small, small_size) = units[first : first + 2]
    rest = whole % large_size // small_size
    return f"{whole // large_size} {large}" + (f" {rest} {small}" if rest else "")


def figure(value: float) -> str:
    """Writes a number with three digits or more, and never with an exponent."""
    if abs(value) >= 99.95 or value == round(value):
        return f"{value:,.0f}"
    return format(Decimal(f"{value:.3g}"), "f")


def depth(tokens: int) -> str:
    return f"{tokens // 1024}k" if tokens % 1024 == 0 else str(tokens)


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}" + ("" if amount == 1 else "s")


def listing(names: Iterable[str]) -> str:
    """Joins names as a sentence does: "a, b and c"."""
    *others, last = [*names] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def plain_text(text: str) -> str:
    """Removes the colours and the line ends that a terminal's output has."""
    return re.sub(r"\x1b\[[\d;]*m", "", text).replace("\r\n", "\n")


def clip(text: str, limit: int = 80) -> str:
    """Makes someone else's text one line, short enough to quote in a sentence."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip_beside(text: str, other: str, limit: int = 80) -> str:
    """Shortens a text that is quoted beside another, and keeps the place where they differ."""
    alike = len(commonprefix([text, other]))  # noqa: RUF071  (these are not paths)
    start = alike - limit // 2 if alike > limit - 10 else 0
    return "…" * bool(start) + text[start : start + limit] + "…" * (len(text) > start + limit)
