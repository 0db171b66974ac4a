import pytest

from dpobs import DpobsError
from dpobs.utils.durations import format_duration, parse_duration


@pytest.mark.parametrize(("text", "expected"), [("90s", 90), ("20m", 1200), ("1h30m", 5400), ("1.5H", 5400)])
def test_parse_duration_returns_seconds(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize("text", ["20", "0m", "soon", "-5m"])
def test_parse_duration_rejects_invalid_text(text):
    with pytest.raises(DpobsError, match="not a valid duration"):
        parse_duration(text)


@pytest.mark.parametrize(("seconds", "expected"), [(5, "5s"), (65, "1m 05s"), (3900, "1h 05m"), (200000, "2d 07h")])
def test_format_duration_uses_two_largest_units(seconds, expected):
    assert format_duration(seconds) == expected
