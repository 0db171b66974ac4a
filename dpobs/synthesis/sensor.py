"""A sensor model that simulates the two views of a dual-pixel capture from an ordinary photo."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.optics import Camera, PSFBank, Window, Windows, apply_defocus
from dpobs.synthesis.ranges import Range, interval, validate_probability
from dpobs.utils.image_ops import apply_gamma

_GRID_SIZE = 12  # smooth fields are evaluated on a grid of this size over the crop, then upsampled
_READ_NOISE_LEVEL = 0.02  # the light level at which read noise equals shot noise
_DEFOCUS_STEEPNESS = 10  # of the sigmoid between the focused and the defocused areas
_HIGHLIGHT_LEVEL = 0.55  # linear light above this is a highlight
_CLIPPED_HIGHLIGHT_GAIN = (1.5, 5.0)
_NIGHT_CONTRAST = (1.6, 2.8)
_NIGHT_HIGHLIGHT_GAIN = (2.0, 12.0)


class SensorParameters(NamedTuple):
    """The sensor's random parameters for one sample. n is `_GRID_SIZE`."""

    gains: np.ndarray  # (V, n, n) for the left view, the right view and any color image
    disparity: np.ndarray  # (1, n, n) in pixels
    defocus_field: np.ndarray  # (1, n, n) positive where the scene is out of focus
    blur_radius: float  # signed, in pixels, for the out-of-focus areas; 0 if there are none
    noise: np.ndarray  # (V, C, H, W) at the white level
    noise_deviation: float  # the standard deviation of `noise`
    contrast: float  # the exponent on the photo's linear light
    highlight_gain: float  # multiplies the photo's white


class Sensor:
    """Simulates the effects that real dual-pixel pairs have and photos lack. Ranges are sampled once per sample.

    Args:
        vignetting: The fraction of light that is lost in the frame's corners.
        imbalance: The maximum log ratio between the views' brightness. The ratio varies over the frame.
        noise: The noise standard deviation at white, in linear light. It scales with the square root of the signal.
        disparity: The maximum disparity of the in-focus scene, in thousandths of the frame width.
        exposure_stops: Underexposure relative to the photo, in stops.
        behind_focus: The probability that the scene is partly or entirely behind the focus distance.
        behind_radius: The blur radius in that case, in thousandths of the frame width.
        before_focus, before_radius: The same for a scene that is nearer than the focus distance.
        before_focus_if_clear: Overrides `before_focus` for unobstructed samples.
        clipped_highlights: The probability that the photo's brightest areas lie above the white level.
        night: The probability of a night scene: dark midtones, and lights far above the white level.

    Raises:
        DpobsError: If an argument is out of range.
    """

    def __init__(
        self,
        vignetting: Range = (0.0, 0.65),
        imbalance: Range = (0.0, 0.4),
        noise: Range = (0.0, 0.008),
        disparity: Range = (0.0, 0.4),
        exposure_stops: Range = 0.0,
        behind_focus: float = 0.0,
        behind_radius: Range = (1.0, 10.0),
        before_focus: float = 0.0,
        before_radius: Range = (1.0, 5.0),
        before_focus_if_clear: float | None = None,
        clipped_highlights: float = 0.0,
        night: float = 0.0,
    ) -> None:
        self.vignetting = interval("vignetting", vignetting, 0, 0.95)
        self.imbalance = interval("imbalance", imbalance, 0, 2)
        self.noise = interval("noise", noise, 0, 1)
        self.disparity = interval("disparity", disparity, 0, 2)
        self.exposure_stops = interval("exposure_stops", exposure_stops, -4, 10)
        self.behind_focus = validate_probability("behind_focus", behind_focus)
        self.behind_radius = interval("behind_radius", behind_radius, 0, 50)
        if before_focus_if_clear is None:
            before_focus_if_clear = before_focus
        max_before_focus = 1 - self.behind_focus  # the two cases are mutually exclusive
        self.before_focus = interval("before_focus", before_focus, 0, max_before_focus)[0]
        self.before_focus_if_clear = interval("before_focus_if_clear", before_focus_if_clear, 0, max_before_focus)[0]
        self.before_radius = interval("before_radius", before_radius, 0, 50)
        self.clipped_highlights = validate_probability("clipped_highlights", clipped_highlights)
        self.night = validate_probability("night", night)

    def draw(
        self,
        rng: np.random.Generator,
        camera: Camera,
        window: Window,
        view_count: int,
        channel_count: int,
        is_obstructed: bool,
    ) -> SensorParameters:
        """Sample the sensor parameters of one crop, on the CPU.

        Args:
            rng: The source of randomness.
            camera: The virtual camera.
            window: The crop, without a margin.
            view_count: 2, or 3 to include a color image.
            channel_count: The scene's number of channels.
            is_obstructed: Selects between `before_focus` and `before_focus_if_clear`.
        """
        grid = np.linspace(0, 1, _GRID_SIZE)
        x, y = camera.to_field(window.x + grid * (window.width - 1), window.y + grid[:, None] * (window.height - 1))

        def sample_sinusoid(max_frequency: float) -> np.ndarray:
            frequency_x, frequency_y = rng.uniform(-max_frequency, max_frequency, 2)
            return np.sin(frequency_x * x + frequency_y * y + rng.uniform(0, 2 * np.pi))

        corner_gain = 1 - rng.uniform(*self.vignetting)
        exposure_gain = 2 ** -rng.uniform(*self.exposure_stops)
        mean_gain = exposure_gain / (1 + (1 / corner_gain - 1) * (x**2 + y**2) / 2)
        log_ratio = rng.uniform(*self.imbalance) * (rng.uniform(-1, 1) + sample_sinusoid(4)) / 2
        imbalance_signs = np.array([1, -1, 0])[:view_count, None, None]  # left, right, color image
        gains = mean_gain * (1 + np.tanh(log_ratio / 2) * imbalance_signs)

        pixels_per_mille = camera.width / 1000
        disparity = rng.uniform(*self.disparity) * pixels_per_mille * sample_sinusoid(3)
        defocus_field = sample_sinusoid(6) + sample_sinusoid(12) + rng.uniform(-1, 3)
        blur_radius = self._sample_blur_radius(rng, is_obstructed) * pixels_per_mille
        noise = rng.standard_normal((view_count, channel_count, window.height, window.width), np.float32)
        noise_deviation = rng.uniform(*self.noise)
        return SensorParameters(
            gains,
            disparity[None],
            defocus_field[None],
            blur_radius,
            noise * noise_deviation,
            noise_deviation,
            *self._sample_dynamic_range(rng),
        )

    def _sample_dynamic_range(self, rng: np.random.Generator) -> tuple[float, float]:
        """Return the `contrast` and the `highlight_gain`."""
        if self.night and rng.random() < self.night:
            return rng.uniform(*_NIGHT_CONTRAST), rng.uniform(*_NIGHT_HIGHLIGHT_GAIN)
        if self.clipped_highlights and rng.random() < self.clipped_highlights:
            return 1.0, rng.uniform(*_CLIPPED_HIGHLIGHT_GAIN)
        return 1.0, 1.0

    def _sample_blur_radius(self, rng: np.random.Generator, is_obstructed: bool) -> float:
        """Return the scene's signed blur radius in thousandths of the frame width, or 0 if it is in focus."""
        behind_radius = rng.uniform(*self.behind_radius)
        random_value = rng.random()
        if random_value < self.behind_focus:
            return behind_radius
        before_focus = self.before_focus if is_obstructed else self.before_focus_if_clear
        if random_value > 1 - before_focus:
            return -rng.uniform(*self.before_radius)
        return 0.0

    def split_views(
        self, photo: Tensor, parameters: Sequence[SensorParameters], bank: PSFBank, windows: Windows
    ) -> Tensor:
        """Simulate clean left and right views by applying disparity and defocus.

        Args:
            photo: (B, 1, C, H + 2m, W + 2m) linear light, with a margin m >= 1 around `windows`.
            parameters: One result of `draw` per sample.
            bank: The source of the defocus kernels.
            windows: The crops.

        Returns:
            (B, 2, C, H, W) linear light.
        """
        if self.night or self.clipped_highlights:
            photo = _expand_dynamic_range(photo, parameters)
        width, height = windows.size
        margin = (photo.shape[-1] - width) // 2
        rows = photo[..., margin : margin + height, :]
        center, next_column, previous_column = (rows[..., margin + step : margin + step + width] for step in (0, 1, -1))
        # A first-order shift: accurate below one pixel, and it keeps the mean of the views equal to the photo.
        disparity = _upsample_fields(stack_arrays([sample.disparity for sample in parameters], photo), center)
        delta = disparity * (next_column - previous_column) / 4
        views = torch.cat([center + delta, center - delta], dim=1).clamp_(min=0)

        defocused = [index for index, sample in enumerate(parameters) if sample.blur_radius]
        if defocused:
            radius = photo.new_tensor([parameters[index].blur_radius for index in defocused])[:, None, None]
            blurred = apply_defocus(photo[defocused, 0], radius, bank, windows.select(defocused))
            defocus_fields = stack_arrays([parameters[index].defocus_field for index in defocused], photo)
            weight = torch.sigmoid(_DEFOCUS_STEEPNESS * _upsample_fields(defocus_fields, center))
            views[defocused] = views[defocused].lerp(blurred.clamp(min=0), weight)
        return views


def apply_gain_and_noise(views: Tensor, gains: Tensor, noise: Tensor) -> Tensor:
    """Apply exposure, vignetting, imbalance and noise.

    Args:
        views: (..., B, V, C, H, W) linear light. The leading dimensions get identical gains and noise.
        gains: (B, V, n, n) stacked `SensorParameters.gains`.
        noise: (B, V, C, H, W) noise at the white level.

    Returns:
        Linear light of the shape of `views`, not clamped.
    """
    signal = views * _upsample_fields(gains, views)
    return signal.addcmul_(noise, (signal + _READ_NOISE_LEVEL).sqrt_())


def stack_arrays(arrays: Sequence[np.ndarray], reference: Tensor) -> Tensor:
    """Stack one array per sample into a tensor with the dtype and device of `reference`."""
    return torch.from_numpy(np.stack(arrays)).to(reference)


def _upsample_fields(fields: Tensor, reference: Tensor) -> Tensor:
    """Upsample (B, V, n, n) fields to (B, V, 1, H, W), with the size of `reference`."""
    return F.interpolate(fields, reference.shape[-2:], mode="bilinear", align_corners=True)[:, :, None]


def _expand_dynamic_range(photo: Tensor, parameters: Sequence[SensorParameters]) -> Tensor:
    """Darken the midtones of (B, 1, C, H, W) linear photos, and raise their highlights above the white level."""
    settings = photo.new_tensor([(sample.contrast, sample.highlight_gain) for sample in parameters])
    contrast, highlight_gain = settings.view(-1, 2, 1, 1, 1).split(1, dim=1)
    highlights = ((photo.mean(2, keepdim=True) - _HIGHLIGHT_LEVEL) / (1 - _HIGHLIGHT_LEVEL)).clamp(0, 1)
    return apply_gamma(photo, contrast) * (1 + (highlight_gain - 1) * highlights**2)
