"""Defocus and alpha compositing of an obstruction layer: view = K * radiance + (1 - K * opacity) · scene."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.optics import PSFBank, Windows, apply_defocus, compute_blur_radius
from dpobs.structures import DISPLAY_GAMMA
from dpobs.synthesis.base import Layer
from dpobs.utils.image_ops import apply_gamma

_FFT_NOISE_FLOOR = 2e-6  # blurred values up to this are rounding errors


def append_mean_view(views: Tensor) -> Tensor:
    """Append the mean of the left and right views if `views` is (B, 2, ...); otherwise return `views` unchanged."""
    if views.shape[1] != 2:
        return views
    return torch.cat([views, views.mean(1, keepdim=True)], dim=1)


def blend_layer(foreground: Tensor, opacity: Tensor, scene: Tensor, exponent: Tensor | None) -> Tensor:
    """Alpha-composite an already blurred layer over a scene. Pixels that the layer misses equal the scene exactly.

    Args:
        foreground: (B, V, C, H, W) premultiplied radiance, in the blending space.
        opacity: (B, V, 1, H, W) from 0 to 1.
        scene: (B, V, C, H, W) linear light.
        exponent: Maps linear light to the blending space; broadcasts to `scene`. None blends linear light.

    Returns:
        (B, V, C, H, W) linear light.
    """
    if exponent is None:
        return torch.addcmul(foreground, 1 - opacity, scene)
    views = apply_gamma(torch.addcmul(foreground, 1 - opacity, apply_gamma(scene, exponent)), 1 / exponent)
    return torch.where(torch.maximum(foreground.amax(2, keepdim=True), opacity) > 0, views, scene)


class Compositor:
    """Blurs a layer with each view's kernel and composites it over the scene.

    Args:
        bank: The source of the blur kernels.
        blur_composite: Follow Algorithm 1 of the Freq-DP Net paper instead: composite the unblurred layer over the
            scene, blur the result, and blend it with the scene by the blurred opacity.
    """

    def __init__(self, bank: PSFBank, blur_composite: bool = False) -> None:
        self.bank = bank
        self.blur_composite = blur_composite

    def __call__(self, layer: Layer, scene: Tensor, windows: Windows, in_gamma_space: Tensor) -> tuple[Tensor, Tensor]:
        """Composite `layer` over `scene`. Unobstructed pixels equal the scene exactly.

        Args:
            layer: Rendered over `windows` plus any margin.
            scene: (B, V, C, H, W) linear light: left, right and, if V is 3, a full-aperture image, whose kernel is
                the mean of the two views' kernels.
            windows: The crops that `scene` covers.
            in_gamma_space: (B,) boolean, true to blur and blend gamma-encoded values, as the papers do.

        Returns:
            The obstructed views (B, V, C, H, W) in linear light, and the blurred opacity (B, V, 1, H, W).
        """
        peak = torch.maximum(layer.opacity.flatten(1).amax(1), layer.radiance.flatten(1).amax(1))
        nonempty = peak.nonzero()[:, 0].tolist()
        if len(nonempty) == len(scene):
            return self._composite(layer, scene, windows, in_gamma_space)
        views = scene.clone()
        opacity = torch.zeros_like(scene[:, :, :1])
        if nonempty:
            views[nonempty], opacity[nonempty] = self._composite(
                layer.select(nonempty), scene[nonempty], windows.select(nonempty), in_gamma_space[nonempty]
            )
        return views, opacity

    def _composite(
        self, layer: Layer, scene: Tensor, windows: Windows, in_gamma_space: Tensor
    ) -> tuple[Tensor, Tensor]:
        # The papers' formulas describe occluders. Additive layers are always added in linear light.
        is_additive = layer.is_additive
        in_gamma_space = in_gamma_space & ~is_additive
        is_additive = is_additive.view(-1, 1, 1, 1, 1)

        radiance = layer.radiance
        exponent = None
        if in_gamma_space.any():
            exponent = torch.where(in_gamma_space, 1 / DISPLAY_GAMMA, 1.0).view(-1, 1, 1, 1, 1)
            # Gamma applies to the color, so the premultiplication is undone first.
            alpha = torch.where(layer.opacity > 0, layer.opacity, 1)
            radiance = apply_gamma(radiance / alpha, exponent).mul_(alpha).mul_(radiance > 0)
        if self.blur_composite:
            background = scene if exponent is None else apply_gamma(scene, exponent)
            margin = (radiance.shape[-1] - scene.shape[-1]) // 2
            padded = F.pad(background.flatten(1, 2), [margin] * 4, "replicate").unflatten(1, scene.shape[1:3])
            radiance = torch.addcmul(radiance, (1 - layer.opacity) * ~is_additive, padded)

        foreground, blurred_opacity = self._blur_layer(radiance, layer, windows, view_count=scene.shape[1])
        if self.blur_composite:
            foreground = foreground * torch.where(is_additive, 1, blurred_opacity)
        is_affected = torch.maximum(foreground.amax(2, keepdim=True), blurred_opacity) > _FFT_NOISE_FLOOR
        opacity = blurred_opacity.clamp(0, 1).mul_(is_affected)

        return blend_layer(foreground * is_affected, opacity, scene, exponent), opacity

    def _blur_layer(self, radiance: Tensor, layer: Layer, windows: Windows, view_count: int) -> tuple[Tensor, Tensor]:
        """Return `radiance` and `layer.opacity` blurred at `layer.depth`, as (B, V, C, H, W) and (B, V, 1, H, W)."""
        planes = torch.cat([radiance.flatten(1, 2), layer.opacity[:, 0]], dim=1)
        blurred = apply_defocus(planes, compute_blur_radius(windows.camera, layer.depth), self.bank, windows)
        if view_count == 3:
            blurred = append_mean_view(blurred)
        blurred_radiance = blurred[:, :, :-1]
        if radiance.shape[1] > 1:
            # Every kernel was applied to every view's radiance; the diagonal holds the matching pairs.
            all_pairs = blurred_radiance.unflatten(2, radiance.shape[1:3])
            blurred_radiance = all_pairs.diagonal(dim1=1, dim2=2).movedim(-1, 1)
        return blurred_radiance, blurred[:, :, -1:]
