"""Self-ensembling over the four flips that preserve the sign of the disparity."""

from collections.abc import Callable

import torch

from dpobs.structures import Sample

_FLIP_DIMENSIONS: tuple[list[int], ...] = ([], [1], [2], [1, 2])
_WIDTH_DIMENSION = 2
_OPPOSITE_VIEWS = {"left": "right", "right": "left"}


def average_flips(predict: Callable[[Sample], Sample], inputs: Sample) -> Sample:
    """Average the (C, H, W) outputs of `predict` over the flips of its (C, H, W) `inputs`. Holes are united."""
    predictions = []
    for dimensions in _FLIP_DIMENSIONS:
        flipped = {name: values.flip(dimensions) for name, values in inputs.items()}
        if _WIDTH_DIMENSION in dimensions:  # a horizontal flip negates the disparity, and swapping restores it
            flipped = {_OPPOSITE_VIEWS.get(name, name): values for name, values in flipped.items()}
        predictions.append({name: values.flip(dimensions) for name, values in predict(flipped).items()})
    stacks = {name: torch.stack([prediction[name] for prediction in predictions]) for name in predictions[0]}
    return {name: stack.amax(0) if name == "hole" else stack.mean(0) for name, stack in stacks.items()}
