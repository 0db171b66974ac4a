"""Removal of the ghost that remains where the model misjudges an obstruction's opacity or color.

The scene is independent of the obstruction, so whatever still correlates with it in the restored image is an error.
An error in the opacity is proportional to the model's change, and an error in a channel's radiance to the opacity.
"""

from collections.abc import Iterator

from torch import Tensor

from dpobs.inference.analysis_grid import (
    blur_gaussian,
    compute_window_mean,
    downsample_to_grid,
    filter_high_pass,
    upsample_like,
)

# Lengths are in cells of the analysis grid.
_HIGH_PASS_SIGMA = 3
_TEXTURE_SIGMA = 2
_WINDOW_RADIUS = 41
_NOISE_STD = 0.004

_OPACITY_CONTRAST = 0.3  # scales the opacity to the magnitude of a typical change
_RELATIVE_RIDGE = 1.1  # the two regressors are nearly collinear on a plain background
_ABSOLUTE_RIDGE = 0.1
_HALF_WEIGHT_R_SQUARED = 0.07  # a weaker fit is likely to be chance
_MAX_COEFFICIENT = 0.5
_FULL_WEIGHT_CHANGE = 1 / 255


def estimate_ghosts(image: Tensor, change: Tensor, opacity: Tensor) -> Iterator[Tensor]:
    """Estimate the ghost in `image + change`, by a local regression of each channel on `change` and `opacity`.

    Args:
        image: (C, H, W) in [0, 1].
        change: (C, H, W), the restored image minus `image`.
        opacity: (1, H, W), the model's estimate.

    Yields:
        (1, H, W) for one channel at a time, which bounds the memory. It is to be subtracted from `change`, and is 0 at
        the pixels that the model does not change.
    """
    max_change = change.amin(0, keepdim=True).neg_().clamp_(min=change.amax(0, keepdim=True))
    opacity = max_change.div_(_FULL_WEIGHT_CHANGE).clamp_(max=1).mul_(opacity).mul_(_OPACITY_CONTRAST)
    opacity_band = _compute_band(opacity)
    for image_plane, change_plane in zip(image.split(1), change.split(1), strict=True):
        change_gain, opacity_gain = _fit_gains(_compute_band(image_plane), _compute_band(change_plane), opacity_band)
        yield (
            upsample_like(change_gain, change).mul_(change_plane).addcmul_(upsample_like(opacity_gain, change), opacity)
        )


def _compute_band(plane: Tensor) -> Tensor:
    return filter_high_pass(downsample_to_grid(plane), _HIGH_PASS_SIGMA)


def _fit_gains(image_band: Tensor, change_band: Tensor, opacity_band: Tensor) -> list[Tensor]:
    """Return the coefficients of the change and of the opacity. All tensors are (1, h, w) on the analysis grid."""
    restored_band = image_band + change_band
    weight = 1 / (blur_gaussian(restored_band.square(), _TEXTURE_SIGMA) + _NOISE_STD**2)  # plain areas show it best

    def average(values: Tensor) -> Tensor:
        return compute_window_mean(weight * values, _WINDOW_RADIUS)

    change_variance = _RELATIVE_RIDGE * average(change_band.square()) + _ABSOLUTE_RIDGE
    opacity_variance = _RELATIVE_RIDGE * average(opacity_band.square()) + _ABSOLUTE_RIDGE
    cross_covariance = average(change_band * opacity_band)
    change_covariance = average(change_band * restored_band)
    opacity_covariance = average(opacity_band * restored_band)
    determinant = change_variance * opacity_variance - cross_covariance.square()
    change_gain = (opacity_variance * change_covariance - cross_covariance * opacity_covariance) / determinant
    opacity_gain = (change_variance * opacity_covariance - cross_covariance * change_covariance) / determinant

    explained_variance = change_gain * change_covariance + opacity_gain * opacity_covariance
    r_squared = explained_variance.clamp(min=0) / (average(restored_band.square()).clamp(min=0) + 1e-6)
    confidence = r_squared / (r_squared + _HALF_WEIGHT_R_SQUARED)
    return [(confidence * gain).clamp(-_MAX_COEFFICIENT, _MAX_COEFFICIENT) for gain in (change_gain, opacity_gain)]
