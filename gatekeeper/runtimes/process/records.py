"""What each engine of a process lane is. A damaged record is written again from what is known."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gatekeeper.common.disk import mend, write_durably
from gatekeeper.recipes.recipe import Recipe

log = logging.getLogger(__name__)

RECORD_FILE = "record.json"


class Record(BaseModel):
    role: Literal["lane", "trial", "retired"]
    url: str
    recipe: Recipe
    made_by: str | None = None
    boot: float = 0


class Records:
    def __init__(self, folder: Path, rebuild: Callable[[str], Record]) -> None:
        self._folder = folder
        self._rebuild = rebuild
        self._last: dict[str, Record] = {}

    def ids(self) -> list[str]:
        return sorted(path.parent.name for path in self._folder.glob(f"*/{RECORD_FILE}"))

    def read(self, instance_id: str) -> Record:
        path = self._folder / instance_id / RECORD_FILE
        try:
            record = Record.model_validate_json(path.read_bytes())
        except ValueError:
            record = self._last.get(instance_id) or self._rebuild(instance_id)
            log.warning("%s is damaged, and is written again", path)
            mend(path, record.model_dump_json())
        self._last[instance_id] = record
        return record

    def write(self, instance_id: str, record: Record) -> None:
        write_durably(self._folder / instance_id / RECORD_FILE, record.model_dump_json())
        self._last[instance_id] = record

    def forget(self, instance_id: str) -> None:
        self._last.pop(instance_id, None)
