"""Validation of the sampling ranges and probabilities in configs."""

import math
from collections.abc import Sequence

from dpobs.errors import DpobsError

Range = float | Sequence[float]  # a constant, or (low, high)


def interval(name: str, value: Range, lowest: float = 0, highest: float = math.inf) -> tuple[float, float]:
    """Validate a `Range` argument and convert it to a pair for `rng.uniform(*pair)`.

    Args:
        name: The argument's name, for the error message.
        value: A number, or (low, high).
        lowest, highest: The inclusive bounds on `value`.

    Returns:
        (low, high), which are equal if `value` is a number.

    Raises:
        DpobsError: If `value` is malformed, decreasing or out of bounds.
    """
    pair = tuple(value) if isinstance(value, Sequence) else (value, value)
    is_numeric_pair = len(pair) == 2 and all(isinstance(bound, int | float) for bound in pair)
    if not (is_numeric_pair and lowest <= pair[0] <= pair[1] <= highest):
        raise DpobsError(f"{name}={value!r}: expected a number or a (low, high) range in [{lowest:g}, {highest:g}]")
    return pair[0], pair[1]


def validate_probability(name: str, value: float) -> float:
    """Return `value` as a float.

    Raises:
        DpobsError: If `value` is outside [0, 1]. The message calls it `name`.
    """
    if not 0 <= value <= 1:
        raise DpobsError(f"{name}={value!r}: expected a number in [0, 1]")
    return float(value)
