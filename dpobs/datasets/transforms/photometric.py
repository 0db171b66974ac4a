"""Transforms of tone, noise and color."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.datasets.transforms.base import BatchTransform, apply_where
from dpobs.registry import TRANSFORMS
from dpobs.structures import Sample, is_image
from dpobs.synthesis.ranges import Range, interval, validate_probability
from dpobs.utils.image_ops import apply_gamma, select_green
from dpobs.utils.pixel_noise import MAX_NOISE_SEED, generate_noise

_VIEW_NAMES = ("left", "right", "clean_left", "clean_right")
_COMBINED_NAMES = ("image", "clean")


@TRANSFORMS.register_module()
class RandomTone(BatchTransform):
    """Raises all images of a sample to one random power, since cameras differ in their tone curves.

    Args:
        exponent: The range of the power, sampled log-uniformly.
    """

    def __init__(self, exponent: Range = (0.8, 1.25)) -> None:
        self.log_exponent = np.log(interval("exponent", exponent, 0.1, 10))

    def draw(self, rng: np.random.Generator) -> list[float]:
        return [np.exp(rng.uniform(*self.log_exponent))]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        (exponent,) = parameters
        batch = {name: apply_gamma(values, exponent) if is_image(name) else values for name, values in batch.items()}
        for combined, prefix in (("image", ""), ("clean", "clean_")):
            # A combined view stays the mean of its two views. A color image beside grayscale views is independent.
            if f"{prefix}left" in batch and batch[combined].shape == batch["left"].shape:
                batch[combined] = (batch[f"{prefix}left"] + batch[f"{prefix}right"]) / 2
        return batch


@TRANSFORMS.register_module()
class Grain(BatchTransform):
    """Adds the same strong noise to each view and its target, as high ISO, dithering and compression do.

    Args:
        chance: The probability of adding noise.
        deviation: The range of the standard deviation in gamma-encoded values, sampled log-uniformly.
    """

    def __init__(self, chance: float = 0.1, deviation: Range = (0.005, 0.05)) -> None:
        self.probability = validate_probability("chance", chance)
        self.log_deviation = np.log(interval("deviation", deviation, 1e-4, 1))

    def draw(self, rng: np.random.Generator) -> list[float]:
        return [
            rng.random() < self.probability,
            np.exp(rng.uniform(*self.log_deviation)),
            rng.random() ** 2 / 2,  # the weight of a neighboring pixel, which makes the grain coarser
            rng.random() < 0.5,  # whether the channels share their noise
            int(rng.integers(MAX_NOISE_SEED)),
        ]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        return apply_where(parameters[0], self._add_grain, batch, *parameters[1:])

    def _add_grain(
        self, batch: Sample, deviation: Tensor, coarseness: Tensor, is_monochrome: Tensor, seed: Tensor
    ) -> Sample:
        channels, height, width = batch["left"].shape[1:]
        views = []
        for noise in generate_noise(seed.flatten(), (2, channels, height + 1, width + 1)).unbind(1):
            noise = torch.where(is_monochrome > 0, noise[:, :1], noise)
            noise = noise[..., 1:].lerp(noise[..., :-1], coarseness)
            views.append(deviation * noise[..., 1:, :].lerp(noise[..., :-1, :], coarseness))
        combined = (views[0] + views[1]) / 2
        grains = zip(_VIEW_NAMES + _COMBINED_NAMES, (*views, *views, combined, combined), strict=True)
        return {name: (batch[name] + grain).clamp(0, 1) for name, grain in grains if name in batch}


@TRANSFORMS.register_module()
class RandomChannels(BatchTransform):
    """Converts a color pair to grayscale, or to grayscale views beside a color image.

    Grayscale is the green channel repeated three times, so that all variants fit in one batch.

    Args:
        grey: The probability that all images become grayscale.
        picture: The probability that only the views do.
    """

    def __init__(self, grey: float = 0.4, picture: float = 0.3) -> None:
        self.gray_image_probability = validate_probability("grey", grey)
        picture = validate_probability("picture", picture)
        self.gray_views_probability = validate_probability("grey + picture", grey + picture)

    def draw(self, rng: np.random.Generator) -> list[float]:
        random_value = rng.random()
        return [random_value < self.gray_views_probability, random_value < self.gray_image_probability]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        for flag, names in zip(parameters, (_VIEW_NAMES, _COMBINED_NAMES), strict=True):
            batch = batch | apply_where(flag, _select_green, {name: batch[name] for name in names if name in batch})
        return batch


@TRANSFORMS.register_module()
class ImageMismatch(BatchTransform):
    """Makes `image` differ from the views, as a camera's processed image differs from its raw views.

    `image` and its target get another tone curve. The views and their targets get a sub-pixel shift and additional
    noise. List it after `RandomTone`, which recomputes `image` from the views.

    Args:
        chance: The probability of a mismatch.
        exponent: The range of the power that is applied to `image`, sampled log-uniformly.
        contrast: The range of the weight of an S-curve, from 0 to 1.
        shift: The maximum shift of the views along each axis, from 0 to 1 pixel.
        noise: The maximum standard deviation of the views' additional noise, in gamma-encoded values.
    """

    def __init__(
        self,
        chance: float = 0.2,
        exponent: Range = (0.75, 1.3),
        contrast: Range = (0.0, 0.6),
        shift: float = 0.6,
        noise: float = 0.01,
    ) -> None:
        self.probability = validate_probability("chance", chance)
        self.log_exponent = np.log(interval("exponent", exponent, 0.1, 10))
        self.contrast = interval("contrast", contrast, 0, 1)
        self.max_shift = interval("shift", shift, 0, 1)[0]
        self.max_noise = interval("noise", noise, 0, 1)[0]

    def draw(self, rng: np.random.Generator) -> list[float]:
        return [
            rng.random() < self.probability,
            np.exp(rng.uniform(*self.log_exponent)),
            rng.uniform(*self.contrast),
            *(self.max_shift * rng.random() * rng.uniform(-1, 1, 2)),
            self.max_noise * rng.random() ** 2,
            int(rng.integers(MAX_NOISE_SEED)),
        ]

    def apply(self, batch: Sample, *parameters: Tensor) -> Sample:
        return apply_where(parameters[0], self._add_mismatch, batch, *parameters[1:])

    def _add_mismatch(self, batch: Sample, *parameters: Tensor) -> Sample:
        exponent, contrast, shift_x, shift_y, deviation, seed = parameters
        transformed = {}
        for name in _COMBINED_NAMES:
            values = apply_gamma(batch[name], exponent)
            transformed[name] = values.lerp(values * values * (3 - 2 * values), contrast)
        noises = generate_noise(seed.flatten(), (2, 1, *batch["left"].shape[2:])).unbind(1)
        for name, noise in zip(_VIEW_NAMES, noises * 2, strict=True):
            if name in batch:
                shifted = _shift_rows(_shift_rows(batch[name], shift_x).mT, shift_y).mT
                transformed[name] = (shifted + deviation * noise).clamp(0, 1)
        return transformed


def _select_green(images: Sample) -> Sample:
    return {name: select_green(values) for name, values in images.items()}


def _shift_rows(images: Tensor, shift: Tensor) -> Tensor:
    """Shift (B, C, H, W) images along x by (B, 1, 1, 1) values from -1 to 1 pixel, with linear interpolation."""
    padded = F.pad(images, (1, 1, 0, 0), "replicate")
    return images.lerp(torch.where(shift > 0, padded[..., :-2], padded[..., 2:]), shift.abs())
