"""Finds scores in the JSON that a harness wrote."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import Field, field_validator

from gates.common.documents import Strict
from gates.common.errors import InputError, suggest
from gates.common.files import read_records
from gates.common.units import clip
from gates.evaluations.gate import by_case

MAX_FILE_BYTES = 256 * 2**20
TOTAL = "total"


class Reported(Strict):
    """Where one score is. Higher is better."""

    file: str = Field(description="A pattern, looked for at any depth of the output folder.")
    value: str = Field(description="The keys that lead to it, joined by slashes.")
    case: str | None = Field(None, description="The key that names a record, if each is a case.")
    out_of: float = Field(1, gt=0)

    @field_validator("file")
    @classmethod
    def _stay_inside(cls, pattern: str) -> str:
        parts = PurePosixPath(pattern).parts
        if not parts or pattern.startswith("/") or ".." in parts or "**" in pattern:
            raise ValueError("should be a pattern for a file's name, like results_*.json.")
        return pattern

    def read(self, out: Path) -> dict[str, float]:
        """Returns each case's score, from 0 to 1."""
        if not (paths := sorted(path for path in out.rglob(self.file) if path.is_file())):
            wrote = [path.name for path in out.rglob("*") if path.is_file()]
            raise InputError(f"it wrote no {self.file}, but {clip(', '.join(wrote)) or 'nothing'}")
        scores = [score for path in paths for score in self._scores(path)]
        if not scores:
            raise InputError(f"{paths[0].name} is empty")
        if len(scores) > 1 and not self.case:
            raise InputError(f"{self.file} holds {len(scores)} records; name one file, or a `case`")
        return by_case(scores)

    def _scores(self, path: Path) -> Iterator[tuple[str, float]]:
        for line, record in read_records(path, MAX_FILE_BYTES, to_send=False):
            place = f"{path.name}, line {line}"
            score = _follow(record, self.value, place)
            if not isinstance(score, int | float) or not 0 <= score <= self.out_of:
                # Whoever submits a policy chooses the key, and its text could be a secret.
                shown = score if isinstance(score, int | float | None) else "no number"
                raise InputError(
                    f"{place}: {self.value} is {shown}, not a score from 0 to "
                    f"{self.out_of:g} (`out_of`)"
                )
            case = ascii(_follow(record, self.case, place)) if self.case else TOTAL
            yield case.strip("'"), score / self.out_of


def _follow(node: Any, keys: str, place: str) -> Any:
    for key in keys.strip("/").split("/"):
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, dict) or key not in node:
            hint = clip(suggest(key, node if isinstance(node, dict) else ()), 200)
            raise InputError(f"{place}: there is no '{key}' for {keys}. {hint}")
        node = node[key]
    return node
