"""Parsing and formatting of durations such as "1h30m"."""

import re
from itertools import pairwise

from dpobs.errors import DpobsError

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_COMPONENT_PATTERN = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"


def parse_duration(text: str) -> float:
    """Return the number of seconds in a duration such as "90s", "20m" or "1h30m".

    Raises:
        DpobsError: If `text` is malformed, has no unit, or is zero.
    """
    normalized = text.strip().lower()
    components = re.findall(_COMPONENT_PATTERN, normalized)
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in components)
    if not re.fullmatch(f"(?:{_COMPONENT_PATTERN})+", normalized) or seconds <= 0:
        raise DpobsError(f"'{text}' is not a valid duration; give a positive number with a unit, as in 90s or 1h30m")
    return seconds


def format_duration(seconds: float) -> str:
    """Format `seconds` in its two largest units, as in "1h 05m"."""
    total_seconds = round(seconds)
    for major_unit, minor_unit in pairwise(_SECONDS_PER_UNIT):
        if total_seconds >= _SECONDS_PER_UNIT[major_unit]:
            major_count, remainder = divmod(total_seconds, _SECONDS_PER_UNIT[major_unit])
            minor_count = remainder // _SECONDS_PER_UNIT[minor_unit]
            return f"{major_count}{major_unit} {minor_count:02d}{minor_unit}"
    return f"{total_seconds}s"
