from datetime import UTC, datetime

import pytest

from gatekeeper.config.cron import Cron, Schedule, Window, next_opening
from gates.common.documents import validate
from gates.common.errors import InputError


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def firings(line, start, count=3, zone="UTC"):
    upcoming = Cron(cron=line, timezone=zone).upcoming(at(start), count)
    return [f"{moment:%a %d %H:%M%z}".removesuffix("+0000") for moment in upcoming]


@pytest.mark.parametrize("line", ["0 0 * * 0", "0 0 * * 7", "0 0 * * sun", "@weekly"])
def test_sunday_is_0_and_7(line):
    assert firings(line, "2027-01-01", 1) == ["Sun 03 00:00"]


def test_day_and_weekday_are_alternatives_unless_one_is_a_star():
    assert firings("0 3 5 * fri", "2027-01-01") == ["Fri 01 03:00", "Tue 05 03:00", "Fri 08 03:00"]
    assert firings("0 3 */2 * fri", "2027-01-01", 2) == ["Fri 01 03:00", "Fri 15 03:00"]


def test_daylight_saving_neither_skips_nor_repeats_a_nightly_run():
    spring = firings("30 2 * * *", "2027-03-27T12:00", 2, "Europe/Berlin")
    autumn = firings("30 2 * * *", "2027-10-30T12:00", 2, "Europe/Berlin")
    assert spring == ["Sun 28 03:00+0200", "Mon 29 02:30+0200"]
    assert autumn == ["Sun 31 02:30+0200", "Mon 01 02:30+0100"]
    in_the_repeated_hour = firings("30 2 * * *", "2027-10-31T01:10", 1, "Europe/Berlin")
    assert in_the_repeated_hour == ["Mon 01 02:30+0100"]


def test_a_window_is_open_from_its_firing_for_its_duration():
    windows = [Window(cron="0 2 * * *", duration="2h")]
    assert next_opening(windows, at("2027-01-01T12:00")) == at("2027-01-02T02:00")
    assert next_opening(windows, at("2027-01-01T02:00")) is None
    assert next_opening(windows, at("2027-01-01T03:59")) is None
    assert next_opening(windows, at("2027-01-01T04:00")) == at("2027-01-02T02:00")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cron": "0 0 3 * * *"}, "five fields"),
        ({"cron": "61 * * * *"}, "bad minute"),
        ({"cron": "0 0 31 2 *"}, "bad day-of-month"),
        ({"cron": "@daily", "timezone": "Europe/Berlim"}, "Did you mean 'Europe/Berlin'?"),
        ({"cron": "@daily", "timezone": "../x"}, "not a time zone"),
    ],
)
def test_a_bad_schedule_is_explained(settings, message):
    with pytest.raises(InputError) as refusal:
        validate(settings, Schedule, "schedule")
    assert message in str(refusal.value)
