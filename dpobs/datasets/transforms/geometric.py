"""Transforms that move pixels or change the disparity."""

import numpy as np
import torch
from torch import Tensor

from dpobs.datasets.transforms.base import BatchTransform, apply_where
from dpobs.registry import TRANSFORMS
from dpobs.structures import Sample, is_mask
from dpobs.synthesis.ranges import validate_probability

_IN_FOCUS_BLEND = 0.47  # just under 0.5, so that the two views keep a trace of disparity and do not become equal


@TRANSFORMS.register_module()
class DualPixelFlip(BatchTransform):
    """Random flips. A horizontal flip also swaps the views, which preserves the sign of the disparity.

    Args:
        horizontal: The probability of a flip along x.
        vertical: The probability of a flip along y.
    """

    def __init__(self, horizontal: float = 0.5, vertical: float = 0.0) -> None:
        self.horizontal = validate_probability("horizontal", horizontal)
        self.vertical = validate_probability("vertical", vertical)

    def draw(self, rng: np.random.Generator) -> list[float]:
        return [rng.random() < self.horizontal, rng.random() < self.vertical]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        flip_x, flip_y = parameters
        return apply_where(flip_y, _flip_vertically, apply_where(flip_x, _mirror_views, batch))


@TRANSFORMS.register_module()
class FlipAndTurn(BatchTransform):
    """One of the eight flips and 90° rotations, as in single-image recipes. Non-square crops are only flipped.

    It does not preserve the direction of the disparity.
    """

    def draw(self, rng: np.random.Generator) -> list[float]:
        return [float(value < 0.5) for value in rng.random(3)]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        flip_y, flip_x, transpose = parameters
        batch = apply_where(flip_x, _flip_horizontally, apply_where(flip_y, _flip_vertically, batch))
        height, width = batch["image"].shape[-2:]
        if height != width:
            return batch
        return apply_where(transpose, _transpose, batch)


@TRANSFORMS.register_module()
class AsSubject(BatchTransform):
    """Moves the obstruction into focus or behind it, where it is the subject and part of the target.

    These hard negatives teach a model to rely on disparity rather than on the appearance of fences.

    Args:
        in_focus: The probability of moving it into focus.
        behind_focus: The probability of moving it behind focus.
    """

    def __init__(self, in_focus: float = 0.02, behind_focus: float = 0.02) -> None:
        self.in_focus = validate_probability("in_focus", in_focus)
        behind_focus = validate_probability("behind_focus", behind_focus)
        self.probability = validate_probability("in_focus + behind_focus", in_focus + behind_focus)

    def draw(self, rng: np.random.Generator) -> list[float]:
        random_value = rng.random()
        return [random_value < self.probability, _IN_FOCUS_BLEND if random_value < self.in_focus else 0.0]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        return apply_where(parameters[0], self._make_subject, batch, *parameters[1:])

    def _make_subject(self, batch: Sample, blend: Tensor) -> Sample:
        left = batch["right"].lerp(batch["left"], blend)
        right = batch["left"].lerp(batch["right"], blend)
        images = {"left": left, "right": right, "clean_left": left, "clean_right": right, "clean": batch["image"]}
        transformed = {name: values for name, values in images.items() if name in batch}
        transformed |= {name: torch.zeros_like(values) for name, values in batch.items() if is_mask(name)}
        return transformed


def _flip_horizontally(batch: Sample) -> Sample:
    return {name: values.flip(-1) for name, values in batch.items()}


def _flip_vertically(batch: Sample) -> Sample:
    return {name: values.flip(-2) for name, values in batch.items()}


def _transpose(batch: Sample) -> Sample:
    return {name: values.mT for name, values in batch.items()}


def _mirror_views(batch: Sample) -> Sample:
    return {_swap_view_name(name): values for name, values in _flip_horizontally(batch).items()}


def _swap_view_name(name: str) -> str:
    return name.replace("left", "right") if name.endswith("left") else name.replace("right", "left")
