"""Cron lines, read as crontab(5) reads them, and the schedules and windows that use them."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Self
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from pydantic import field_validator, model_validator

from gatekeeper.recipes.candidate import Candidate
from gates.common.documents import Strict
from gates.common.errors import suggest
from gates.common.units import Seconds, Timeout

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Cron(Strict):
    cron: str
    timezone: str = "UTC"

    @field_validator("cron")
    @classmethod
    def _five_fields(cls, line: str) -> str:
        fields = _NICKNAMES.get(line.strip(), line)
        form = "Write minute, hour, day, month and weekday, like '0 3 * * mon-fri'."
        if len(fields.split()) != 5:
            raise ValueError(f"'{line}' does not have five fields. {form}")
        try:
            next(CronSim(fields, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"'{line}': {str(error).lower() or 'it never fires'}. {form}"
            ) from None
        return line.strip()

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (LookupError, ValueError, OSError):
            hint = suggest(name, available_timezones(), "Write it like Europe/Berlin.")
            raise ValueError(f"'{name}' is not a time zone. {hint}") from None
        return name

    def after(self, moment: datetime) -> datetime:
        """Returns the next firing in UTC, since local times repeat an hour for daylight saving."""
        firings = (each.astimezone(UTC) for each in self._firings(moment, reverse=False))
        return next(each for each in firings if each > moment)

    def latest(self, moment: datetime) -> datetime:
        start = moment + timedelta(seconds=1)
        firings = (each.astimezone(UTC) for each in self._firings(start, reverse=True))
        return next(each for each in firings if each <= moment)

    def upcoming(self, moment: datetime, count: int) -> list[datetime]:
        zone = ZoneInfo(self.timezone)
        return [(moment := self.after(moment)).astimezone(zone) for _ in range(count)]

    def _firings(self, start: datetime, reverse: bool) -> CronSim:
        line = _NICKNAMES.get(self.cron, self.cron)
        return CronSim(line, start.astimezone(ZoneInfo(self.timezone)), reverse)


class Window(Cron):
    """Runs that take the lane offline may start from each firing, for `duration`."""

    duration: Timeout


def next_opening(windows: Sequence[Window], now: datetime) -> datetime | None:
    """Returns when a window next opens, or None if one is open now or there are none."""
    starts = [window.after(now - timedelta(seconds=window.duration)) for window in windows]
    return min(starts) if starts and min(starts) > now else None


class Schedule(Cron):
    """A check of what is serving or, with a candidate, a canary."""

    candidate: Candidate | None = None
    policy: str | None = None
    drain: bool = False
    catch_up: Seconds | None = None  # how late a firing that was missed may still run

    @model_validator(mode="after")
    def _drain_is_for_checks(self) -> Self:
        if self.candidate and self.drain:
            raise ValueError("`drain` is for checks; a canary always drains. Leave it out.")
        return self

    @property
    def patience(self) -> float:
        """Returns how late a firing may run. An outage meant for 03:00 must not happen at noon."""
        usual = 3600 if self.candidate or self.drain else float("inf")
        return usual if self.catch_up is None else max(self.catch_up, 60)
