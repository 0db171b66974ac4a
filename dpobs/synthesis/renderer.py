"""The synthesis pipeline from a scene to a sample: cropping, the sensor model, obstructions and compositing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.optics import Windows, build_camera
from dpobs.registry import PSF_BANKS, SYNTHESIZERS
from dpobs.structures import DISPLAY_GAMMA, Sample, Shift, Size
from dpobs.synthesis.base import Layer, Shot, render_layers
from dpobs.synthesis.compositor import Compositor, append_mean_view
from dpobs.synthesis.framing import Scene, SceneCrop, augment_photo, sample_crop
from dpobs.synthesis.masks import (
    MASK_RULES,
    OPACITY_THRESHOLD,
    SHARP_OPACITY_THRESHOLD,
    build_mask_dict,
    compute_brightened_mask,
    compute_changed_mask,
)
from dpobs.synthesis.ranges import validate_probability
from dpobs.synthesis.sensor import Sensor, SensorParameters, apply_gain_and_noise, stack_arrays
from dpobs.utils.image_ops import apply_gamma, select_green
from dpobs.utils.validation import build_from_config, validate_choice

# The probability of blending in gamma space, by `blend` mode.
_GAMMA_BLEND_PROBABILITIES = {"linear": 0.0, "gamma": 1.0, "either": 0.5, "freq_dp": 1.0}
_MARGIN_FRACTION = 0.03  # the margin that is rendered around a crop for the blur, relative to the frame width
_UINT16_MAX = 65535


class SampleParameters(NamedTuple):
    """All random parameters of one sample."""

    scene_crop: SceneCrop
    obstruction: Any  # the result of `Synthesizer.draw`
    is_obstructed: bool
    in_gamma_space: bool
    sensor: SensorParameters | None  # None for a real pair
    lens_index: int
    scenery: Any  # the result of the scenery synthesizer's `draw`, or None


class Irradiance(NamedTuple):
    """The light that reaches the sensor in a batch. V is 2 for the views, or 3 with a color image."""

    views: Tensor  # (B, V, C, H, W) linear light with the obstructions
    scene: Tensor  # the same without them
    transmittance: Tensor  # (B, V, 1, H, W) of all blurred layers together
    mask_transmittance: Tensor  # the same, but of the unblurred layers under the mask rule "sharp"
    is_brightened: Tensor  # (B, V, 1, H, W) true where an additive layer visibly brightens the scene


class Renderer:
    """Synthesizes samples in two steps: `draw` samples parameters on the CPU, and `render` runs a batch on any device.

    The arguments are the keys of a config's `synthesis` section; the dataset sets `picture` and `split`.

    Args:
        synthesizer: The config of the obstruction's `Synthesizer`.
        camera: Arguments of `build_camera`. `width` is the virtual frame's width, which sizes and blur scale with.
        region: The (width, height) of the center region that samples are cropped from. Defaults to the whole frame.
        psf: The config of a `PSFBank`. Defaults to `Pixel4PSF`.
        sensor: Arguments of `Sensor`. Real pairs bypass the sensor model.
        blend: "linear" blends linear light; "gamma" blends gamma-encoded values, as DPRRN does; "either" picks one
            of the two with equal probability; "freq_dp" is Algorithm 1 of the Freq-DP Net paper.
        mask_rule: "opacity" is blurred opacity above 0.1; "changed" is any difference at 8 bits; "sharp" is unblurred
            opacity above 0.5. "opacity" and "sharp" include the pixels that an additive layer visibly brightens.
        clear: The probability that a training sample has no obstruction.
        varied: The probability that a training photo is augmented by `augment_photo`. Real pairs never are.
        scenery: The config of a `Synthesizer` for near objects that are part of the scene: they appear in the ground
            truth and in no mask.
        with_scenery: The probabilities of scenery in obstructed and in unobstructed samples.
        bits: The bit depth that views are quantized to, 8 or 16.
        picture: Render grayscale views and a color `image`. Requires color scenes.
        split: "train", "val" or "test".

    Raises:
        DpobsError: If an argument is invalid.
    """

    def __init__(
        self,
        synthesizer: Mapping[str, Any],
        camera: Mapping[str, Any],
        region: Sequence[int] | None = None,
        psf: Mapping[str, Any] | None = None,
        sensor: Mapping[str, Any] | None = None,
        blend: str = "linear",
        mask_rule: str = "opacity",
        clear: float = 0.0,
        varied: float = 0.0,
        scenery: Mapping[str, Any] | None = None,
        with_scenery: Sequence[float] = (0.1, 0.5),
        bits: int = 8,
        picture: bool = False,
        split: str = "test",
    ) -> None:
        self.synthesizer = SYNTHESIZERS.build(synthesizer).for_split(split)
        self.scenery_synthesizer = SYNTHESIZERS.build(scenery).for_split(split) if scenery else None
        if len(with_scenery) != 2:
            raise DpobsError(
                f"with_scenery={with_scenery!r}: expected two probabilities, for obstructed and unobstructed samples"
            )
        self.scenery_probability = validate_probability("with_scenery", with_scenery[0])
        self.scenery_probability_if_clear = validate_probability("with_scenery", with_scenery[1])
        self.has_color_image = picture
        self.camera = build_camera(**camera)
        self.region = Size.from_config("synthesis.region", region) if region else self.camera.size
        bank = PSF_BANKS.build(psf or {"type": "Pixel4PSF"})
        self.compositor = Compositor(bank, blur_composite=blend == "freq_dp")
        self.sensor = build_from_config(Sensor, sensor or {})
        blend = validate_choice("blend", blend, _GAMMA_BLEND_PROBABILITIES)
        self.gamma_blend_probability = _GAMMA_BLEND_PROBABILITIES[blend]
        self.mask_rule = validate_choice("mask rule", mask_rule, MASK_RULES)
        self.clear_probability = validate_probability("clear", clear)
        self.augment_probability = validate_probability("varied", varied)
        if split != "train":
            self.clear_probability = 0.0
            self.augment_probability = 0.0
        self.bits = int(validate_choice("bit depth", str(bits), ("8", "16")))
        self.margin = math.ceil(_MARGIN_FRACTION * self.camera.width)

    def draw(
        self, rng: np.random.Generator, scene: Scene, crop: Size | None = None, shift: Shift = (0, 0)
    ) -> SampleParameters:
        """Sample the random parameters of one sample, on the CPU.

        Args:
            rng: The source of randomness.
            scene: The clean scene, from `fit_scene`.
            crop: The crop size. Defaults to the whole region.
            shift: The (x, y) translation of the scene in pixels. The obstruction does not move.
        """
        is_photo = scene.view_count == 1
        if is_photo and self.augment_probability and rng.random() < self.augment_probability:
            scene = augment_photo(rng, scene)
        scene_crop = sample_crop(rng, scene, self.camera, self.region, crop or self.region, self.margin, shift)
        padded_window = scene_crop.window.pad(self.margin)
        obstruction = self.synthesizer.draw(rng, self.camera, padded_window)
        is_obstructed = rng.random() >= self.clear_probability
        in_gamma_space = rng.random() < self.gamma_blend_probability

        sensor = None
        if is_photo:
            view_count = 3 if self.has_color_image else 2
            channel_count = scene_crop.pixels.shape[1]
            sensor = self.sensor.draw(rng, self.camera, scene_crop.window, view_count, channel_count, is_obstructed)
        lens_index = int(rng.integers(self.compositor.bank.lenses))

        scenery = None
        scenery_probability = self.scenery_probability if is_obstructed else self.scenery_probability_if_clear
        if self.scenery_synthesizer is not None and rng.random() < scenery_probability:
            scenery = self.scenery_synthesizer.draw(rng, self.camera, padded_window)
        return SampleParameters(scene_crop, obstruction, is_obstructed, in_gamma_space, sensor, lens_index, scenery)

    def render(self, parameters: Sequence[SampleParameters], device: torch.device | str = "cpu") -> Sample:
        """Render a batch on `device`.

        Args:
            parameters: One result of `draw` per sample, all with the same crop size, view count and channel count.
            device: The device to render on.

        Returns:
            The gamma-encoded (B, C, H, W) images of `build_view_dict`, the binary (B, 1, H, W) masks of
            `build_mask_dict`, and `mask_opacity`, the mean opacity of the two views. All are in [0, 1].
        """
        irradiance = self.render_irradiance(parameters, device)
        sensors = [sample.sensor for sample in parameters if sample.sensor is not None]
        if not sensors:
            return self.develop(irradiance)
        gains = stack_arrays([sensor.gains for sensor in sensors], irradiance.scene)
        noise = stack_arrays([sensor.noise for sensor in sensors], irradiance.scene)
        return self.develop(irradiance, (gains, noise))

    def render_irradiance(
        self, parameters: Sequence[SampleParameters], device: torch.device | str = "cpu"
    ) -> Irradiance:
        """Run the optics, the first part of `render`."""
        crop_windows = [sample.scene_crop.window for sample in parameters]
        lens_indices = [sample.lens_index for sample in parameters]
        windows = Windows.from_windows(self.camera, crop_windows, device, lens_indices)
        sensor_parameters = [sample.sensor for sample in parameters if sample.sensor is not None]
        in_gamma_space = torch.tensor([sample.in_gamma_space for sample in parameters], device=device)

        scene = _to_linear_batch([sample.scene_crop.pixels for sample in parameters], device)
        if sensor_parameters:
            scene = self.sensor.split_views(scene, sensor_parameters, self.compositor.bank, windows)
        else:
            scene = self._remove_margin(scene)
        if self.has_color_image:
            scene = append_mean_view(scene)
        self._composite_scenery(parameters, scene, windows, in_gamma_space)

        layers = self.render_obstruction_layers(parameters, device)
        return self._composite_layers(layers, scene, windows, in_gamma_space)

    def develop(self, irradiance: Irradiance, sensor: tuple[Tensor, Tensor] | None = None) -> Sample:
        """Apply the sensor, the tone curve and the mask rule, the second part of `render`. Shapes are static.

        Args:
            irradiance: The light at the sensor.
            sensor: The `gains` and the `noise` of `apply_gain_and_noise`. None for real pairs.
        """
        views, scene, _, transmittance, is_brightened = irradiance
        linear = torch.stack([views, scene])  # the input and the ground truth get the same gains and noise
        if sensor is not None:
            linear = apply_gain_and_noise(linear, *sensor)
        max_level = 2**self.bits - 1
        views, clean = apply_gamma(linear, 1 / DISPLAY_GAMMA).clamp_(max=1).mul_(max_level).round_().div_(max_level)

        if self.mask_rule == "changed":
            masks = compute_changed_mask(views, clean)
        else:
            masks = (1 - transmittance > OPACITY_THRESHOLD) | is_brightened
        mean_opacity = 1 - transmittance[:, :2].mean(1)
        return self._build_images(views, clean) | build_mask_dict(*masks.unbind(1)) | {"mask_opacity": mean_opacity}

    def render_obstruction_layers(
        self, parameters: Sequence[SampleParameters], device: torch.device | str = "cpu"
    ) -> list[Layer]:
        """Return the unblurred layers from far to near, including the margin. Unobstructed samples are all zero."""
        obstructions = [sample.obstruction for sample in parameters]
        layers = render_layers(self.synthesizer, obstructions, self._build_shot(parameters, device))
        is_obstructed = [sample.is_obstructed for sample in parameters]
        if all(is_obstructed):
            return layers
        keep = torch.tensor(is_obstructed, device=device).view(-1, 1, 1, 1, 1)
        return [Layer(layer.radiance * keep, layer.opacity * keep, layer.distance) for layer in layers]

    def _composite_scenery(
        self, parameters: Sequence[SampleParameters], scene: Tensor, windows: Windows, in_gamma_space: Tensor
    ) -> None:
        """Composite the scenery of the samples that have any into `scene`, in place."""
        indices = [index for index, sample in enumerate(parameters) if sample.scenery is not None]
        if self.scenery_synthesizer is None or not indices:
            return
        selected = [parameters[index] for index in indices]
        shot = self._build_shot(selected, scene.device)
        for layer in render_layers(self.scenery_synthesizer, [sample.scenery for sample in selected], shot):
            scene[indices], _ = self.compositor(layer, scene[indices], windows.select(indices), in_gamma_space[indices])

    def _composite_layers(
        self, layers: Sequence[Layer], scene: Tensor, windows: Windows, in_gamma_space: Tensor
    ) -> Irradiance:
        """Composite `layers` over `scene` in order."""
        views = scene
        transmittance = mask_transmittance = torch.ones_like(scene[:, :, :1])
        is_brightened = torch.zeros_like(transmittance, dtype=torch.bool)
        for layer in layers:
            background = views
            views, opacity = self.compositor(layer, background, windows, in_gamma_space)
            transmittance = transmittance * (1 - opacity)
            if self.mask_rule == "sharp":
                opacity = (self._remove_margin(layer.opacity) > SHARP_OPACITY_THRESHOLD).float()
            mask_transmittance = mask_transmittance * (1 - opacity)
            is_additive = layer.is_additive
            if is_additive.any():
                is_brightened |= compute_brightened_mask(views, background) & is_additive.view(-1, 1, 1, 1, 1)
        return Irradiance(views, scene, transmittance, mask_transmittance, is_brightened)

    def _build_images(self, views: Tensor, clean: Tensor) -> Sample:
        """Build the image entries of a batch from the obstructed and the clean (B, V, C, H, W) views."""
        color_images = {}
        if self.has_color_image:
            color_images = {"image": views[:, 2], "clean": clean[:, 2]}
            views = select_green(views)
            clean = select_green(clean)
        return build_view_dict(views[:, 0], views[:, 1], clean[:, 0], clean[:, 1]) | color_images

    def _build_shot(self, parameters: Sequence[SampleParameters], device: torch.device | str) -> Shot:
        padded_windows = [sample.scene_crop.window.pad(self.margin) for sample in parameters]
        thumbnails = _to_linear_batch([sample.scene_crop.thumbnail for sample in parameters], device)
        if self.has_color_image:
            thumbnails = append_mean_view(thumbnails)
        return Shot(Windows.from_windows(self.camera, padded_windows, device), thumbnails)

    def _remove_margin(self, values: Tensor) -> Tensor:
        return values[..., self.margin : -self.margin, self.margin : -self.margin]


def build_view_dict(left: Tensor, right: Tensor, clean_left: Tensor, clean_right: Tensor) -> Sample:
    """Build the image entries of a sample. `image` and `clean` are the means of the gamma-encoded views."""
    return {
        "left": left,
        "right": right,
        "image": (left + right) / 2,
        "clean_left": clean_left,
        "clean_right": clean_right,
        "clean": (clean_left + clean_right) / 2,
    }


def _to_linear_batch(pixels: Sequence[np.ndarray], device: torch.device | str) -> Tensor:
    """Stack gamma-encoded uint16 arrays and decode them to linear light in [0, 1]."""
    # Force C order: pickling can change an array's memory layout, and the last bit of a sum depends on the layout.
    values = torch.from_numpy(np.array(pixels, np.float32, order="C")).to(device)
    return apply_gamma(values.div_(_UINT16_MAX), DISPLAY_GAMMA)
