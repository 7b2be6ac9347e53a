"""Live replies that the router has flagged, and those of them that are pinned as cases."""

import json
import re
from contextlib import suppress
from pathlib import Path

from gatekeeper.common.disk import private_folder, write_durably
from gatekeeper.control.errors import Conflict, NotFound
from gatekeeper.records.health import Flagged, FlaggedExchange
from gatekeeper.router import FLAGGED_FOLDER
from gates.common.units import clip
from gates.target import PinnedCase

MAX_PINNED = 20


class FlaggedReplies:
    def __init__(self, lane_folder: Path) -> None:
        self._flagged = lane_folder / "router" / FLAGGED_FOLDER
        self._pinned = lane_folder / "pinned"

    def all(self) -> list[Flagged]:
        """Lists them, the latest first."""
        found: dict[str, Flagged] = {}
        for path in (*self._flagged.glob("*.json"), *self._pinned.glob("*.json")):
            with suppress(OSError, ValueError):  # the router has just dropped it
                found[path.stem] = self._summary(path)
        return sorted(found.values(), key=lambda each: each.at, reverse=True)

    def read(self, reply_id: str) -> FlaggedExchange:
        for folder in (self._pinned, self._flagged) if _is_id(reply_id) else ():
            path = folder / f"{reply_id}.json"
            try:
                summary = self._summary(path)
                exchange = path.with_suffix(".exchange").read_text() if summary.captured else "{}"
                return FlaggedExchange(**dict(summary), **json.loads(exchange))
            except FileNotFoundError:
                continue
            except ValueError:
                raise Conflict(f"The files of {path} are damaged. Unpin or delete it.") from None
        hint = "`gatekeeper flagged` lists those that are kept"
        raise NotFound(f"There is no flagged reply '{clip(reply_id, 40)}'. {hint}.")

    def pin(self, reply_id: str) -> Flagged:
        """Copies it, since the router keeps only the latest."""
        found = self.read(reply_id)
        if not found.pinned:
            if refusal := self._pin_refusal(found):
                raise Conflict(refusal)
            whole, path = found.model_dump(mode="json"), self._pinned / f"{reply_id}.json"
            summary = {name: whole.pop(name) for name in Flagged.model_fields}
            private_folder(self._pinned)
            write_durably(path.with_suffix(".exchange"), json.dumps(whole))
            write_durably(path, json.dumps(summary))
        return Flagged(**dict(found) | {"pinned": True})

    def unpin(self, reply_id: str) -> None:
        if reply_id not in self.pinned_ids():
            fix = "`gatekeeper flagged` lists the replies."
            raise NotFound(f"No reply '{clip(reply_id, 40)}' is pinned. {fix}")
        for suffix in ("json", "exchange"):
            (self._pinned / f"{reply_id}.{suffix}").unlink(missing_ok=True)

    def pinned_ids(self) -> list[str]:
        return sorted(path.stem for path in self._pinned.glob("*.json") if _is_id(path.stem))

    def case(self, reply_id: str) -> PinnedCase | None:
        if reply_id not in self.pinned_ids():
            return None
        found = self.read(reply_id)
        return PinnedCase(found.path, found.request or {}, {each.code for each in found.findings})

    def _summary(self, path: Path) -> Flagged:
        summary = Flagged.model_validate_json(path.read_bytes())
        summary.pinned = path.parent == self._pinned
        return summary

    def _pin_refusal(self, found: FlaggedExchange) -> str | None:
        if not found.request:
            return (
                f"The request of {found.id} was not kept, since capture was off or it was over "
                "2 MiB. Set `router.capture`, and pin the next one."
            )
        if found.request.get("previous_response_id"):
            return f"The history of {found.id} was kept by the engine, so it cannot be sent again."
        if len(self.pinned_ids()) >= MAX_PINNED:
            return f"{MAX_PINNED} replies are pinned, which is the limit. Unpin one."
        return None


def _is_id(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{12}", text))
