"""The user's controls over a restoration."""

from numbers import Real
from pathlib import Path

from dpobs.errors import DpobsError
from dpobs.utils.validation import validate_choice
from dpobs.zoo import DEFAULT_MODEL, load_shipped_index

QUALITIES = ("default", "best")
_BEST_MODEL = "unveil_large"


def validate_controls(strength: float, quality: str) -> None:
    """Raise `DpobsError` unless `strength` is in [0, 1] and `quality` is one of `QUALITIES`."""
    if not isinstance(strength, Real) or not 0 <= strength <= 1:
        raise DpobsError(f"strength={strength!r} is out of range; expected a number from 0 to 1")
    validate_choice("quality", quality, QUALITIES)


def select_model(model: str | Path | None, quality: str) -> str | Path:
    """Return `model` or, if it is None, the zoo model for `quality`."""
    if model is not None:
        return model
    if quality == "best" and _BEST_MODEL in load_shipped_index()["models"]:
        return _BEST_MODEL
    return DEFAULT_MODEL
