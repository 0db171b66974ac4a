"""Remove near obstructions from a single dual-pixel capture. Importing this package does not import torch."""

from typing import TYPE_CHECKING

from dpobs.errors import DpobsError
from dpobs.utils.memory import enable_huge_pages

if TYPE_CHECKING:
    from pathlib import Path

    from dpobs.inference.restorer import Restorer

__version__ = "0.2.0"
__all__ = ["DpobsError", "load"]


def load(model: str | Path | None = None, *, device: str | None = None, precision: str = "fast") -> Restorer:
    """Load a trained model for inference.

    Args:
        model: A zoo model name, a weights file or a checkpoint. None selects the default model.
        device: A torch device. None selects the GPU if one is available.
        precision: "fast" uses bfloat16 where the hardware supports it; "exact" uses float32.

    Returns:
        A callable that restores a capture from its left and right views.

    Raises:
        DpobsError: If the weights cannot be found or read, or `device` or `precision` is invalid.

    Example:
        >>> restorer = dpobs.load()
        >>> restorer("left.png", "right.png").save("restored.png")
    """
    enable_huge_pages()
    from dpobs.inference.predictor import Predictor
    from dpobs.inference.restorer import Restorer

    return Restorer(Predictor.load(model, device, precision))
