"""Separating a rendered sample into a scene and one blurred layer, and compositing that layer over another scene."""

import torch
from torch import Tensor

from dpobs.structures import DISPLAY_GAMMA, Sample
from dpobs.synthesis.compositor import blend_layer
from dpobs.synthesis.renderer import Irradiance, Renderer, SampleParameters
from dpobs.utils.image_ops import apply_gamma
from dpobs.utils.pixel_noise import generate_noise


def extract_layer(renderer: Renderer, parameters: SampleParameters) -> Sample:
    """Render one sample up to the sensor, on the CPU, and merge its obstructions into one blurred layer.

    Returns:
        Tensors with a batch dimension of 1: the linear `scene`, and the layer's `foreground` and `opacity`, all
        (1, V, C or 1, H, W) in float16; and the other values that `recomposite` reads.
    """
    irradiance = renderer.render_irradiance([parameters])
    scene, opacity = irradiance.scene, 1 - irradiance.transmittance
    is_additive = irradiance.is_brightened.any()
    exponent = torch.tensor(1 / DISPLAY_GAMMA if parameters.in_gamma_space and not is_additive else 1.0)
    # Alpha compositing is associative, so all layers together add this to the transmitted part of the scene.
    transmitted = blend_layer(torch.zeros_like(scene), opacity, scene, exponent)
    foreground = (apply_gamma(irradiance.views, exponent) - apply_gamma(transmitted, exponent)).clamp(min=0)
    # Without this, rounding errors would mark unobstructed pixels as changed.
    foreground *= (irradiance.views != scene).any(2, keepdim=True) | (opacity > 0)
    entry = {
        "scene": scene.half(),
        "foreground": foreground.half(),
        "opacity": opacity.half(),
        "exponent": exponent.view(1, 1, 1, 1, 1),
        "is_brightened": irradiance.is_brightened,
        "is_obstructed": torch.tensor([parameters.is_obstructed]),
        "depends_on_scene": torch.tensor([renderer.synthesizer.depends_on_scene(parameters.obstruction)]),
    }
    if renderer.mask_rule == "sharp":
        entry["sharp_opacity"] = (1 - irradiance.mask_transmittance).half()
    if parameters.sensor is not None:
        entry["gains"] = torch.from_numpy(parameters.sensor.gains).float()[None]
        entry["noise_deviation"] = torch.tensor(parameters.sensor.noise_deviation).view(1, 1, 1, 1, 1)
    return entry


def recomposite(renderer: Renderer, layer: Sample, scene: Tensor, noise_seeds: Tensor) -> Sample:
    """Composite layers over scenes, with static shapes and no host synchronization.

    Args:
        renderer: The renderer of the layers.
        layer: A batch of `extract_layer` results, in float32 and cropped to the size of `scene`.
        scene: (B, V, C, H, W) linear light.
        noise_seeds: (B,) seeds of the sensor noise.

    Returns:
        A batch with the keys of `Renderer.render`.
    """
    views = blend_layer(layer["foreground"], layer["opacity"], scene, layer["exponent"])
    mask_opacity = layer.get("sharp_opacity", layer["opacity"])
    irradiance = Irradiance(views, scene, 1 - layer["opacity"], 1 - mask_opacity, layer["is_brightened"] > 0)
    if "gains" not in layer:
        return renderer.develop(irradiance)
    noise = generate_noise(noise_seeds, scene.shape[1:]) * layer["noise_deviation"]
    return renderer.develop(irradiance, (layer["gains"], noise))
