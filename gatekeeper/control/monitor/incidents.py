"""Makes one incident of each spell of symptoms, and tells of its start and its end."""

import logging
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import get_args

from gatekeeper.records.health import Incident, IncidentKind, Symptom

log = logging.getLogger(__name__)

QUIET_HEARTBEATS = 10  # without a symptom, so that one which comes and goes is one incident
MAX_EVIDENCE = 30
_WORST_FIRST = get_args(IncidentKind)

Announce = Callable[[Incident], None]


class Incidents:
    """A lane has at most one open incident of its health, whose kind is its worst symptom's."""

    def __init__(self, lane: str, heartbeat: float, save: Announce, announce: Announce) -> None:
        self.open: Incident | None = None
        self._lane, self._quiet_seconds = lane, QUIET_HEARTBEATS * heartbeat
        self._save, self._announce = save, announce
        self._seen: set[str] = set()  # the kinds of symptom that the open one has had
        self._well_since: datetime | None = None

    def resume(self, incident: Incident) -> None:
        self.open, self._seen = incident, {incident.kind}

    def update(self, symptoms: Sequence[Symptom], baseline: str, at: datetime) -> None:
        if not symptoms:
            self._well_since = self._well_since or at
            is_quiet = (at - self._well_since).total_seconds() >= self._quiet_seconds
            if self.open and (is_quiet or self.open.kind in ("down", "hung")):
                self.end(self._well_since)
            return
        self._well_since, worst = None, min(symptoms, key=lambda each: _rank(each.kind))
        incident = self.open = self.open or self.new(worst, baseline, at)
        new = [each for each in symptoms if each.kind not in self._seen]
        is_worse = all(_rank(worst.kind) < _rank(kind) for kind in self._seen)
        if not new and incident.kind == worst.kind:
            return
        incident.kind, incident.summary = worst.kind, worst.text
        self._seen.update(each.kind for each in new)
        for each in new:
            incident.evidence += [f"{at:%H:%M:%S} UTC: {each.text}", *each.evidence]
        del incident.evidence[MAX_EVIDENCE:]
        self.tell(incident) if is_worse else self._save(incident)

    def new(self, symptom: Symptom, baseline: str, at: datetime) -> Incident:
        return Incident(
            id=secrets.token_hex(6),
            lane=self._lane,
            kind=symptom.kind,
            summary=symptom.text,
            baseline=baseline,
            started_at=at,
        )

    def end(self, at: datetime) -> None:
        incident, self.open, self._seen = self.open, None, set()
        if incident:
            incident.ended_at = at
            self.tell(incident)

    def tell(self, incident: Incident) -> None:
        log.warning("%s", incident.sentence)
        self._save(incident)
        self._announce(incident)


def _rank(kind: str) -> int:
    return _WORST_FIRST.index(kind)
