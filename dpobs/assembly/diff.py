"""Differences between two configs."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class ConfigChange(NamedTuple):
    """A dotted config key with its old and new value. An absent key has the value None."""

    key: str
    old: Any
    new: Any

    def __str__(self) -> str:
        return f"{self.key} was {self.old!r} and is now {self.new!r}"


def diff_configs(old: Any, new: Any, prefix: str = "") -> Iterator[ConfigChange]:
    """Yield each leaf value that differs between two nested dicts.

    Args:
        old: The earlier config, or a section of it.
        new: The later config, or the same section of it.
        prefix: The dotted key of that section.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from diff_configs(old.get(name), new.get(name), f"{prefix}.{name}" if prefix else name)
    elif old != new:
        yield ConfigChange(prefix, old, new)
