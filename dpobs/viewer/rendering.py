"""Render any registered obstruction over a whole photo."""

import inspect
from annotationlib import Format
from typing import Any, NamedTuple

import numpy as np
import skimage.data
from torch import Tensor

from dpobs import plugins
from dpobs.io.encoding import Encoding
from dpobs.registry import SYNTHESIZERS
from dpobs.structures import Sample, Size, unstack_batch
from dpobs.synthesis import Renderer
from dpobs.synthesis.framing import fit_scene
from dpobs.utils.image_ops import resize
from dpobs.utils.validation import validate_choice


class SamplePreset(NamedTuple):
    """A sample that the page offers: a scikit-image photo, a synthesizer type and its distance in meters."""

    photo_name: str
    obstruction: str
    distance: float


SAMPLE_PRESETS = {
    "Raindrops": SamplePreset("coffee", "Raindrops", 0.17),
    "A fence": SamplePreset("rocket", "Fence", 0.2),
    "Dirt": SamplePreset("coffee", "Blotches", 0.2),
}

_FRAME_SIZE = Size(800, 600)
# The synthesizer arguments that control the amount of obstruction.
_DENSITY_ARGUMENTS = ("density", "cover", "strength", "mud", "specks")


def list_obstructions() -> list[str]:
    """Return the built-in and plugin synthesizer types that accept `distance` and have no required argument."""
    plugins.load_installed_plugins()
    names = []
    for name in SYNTHESIZERS.get_components():
        defaults = _get_default_arguments(name)
        if "distance" in defaults and inspect.Parameter.empty not in defaults.values():
            names.append(name)
    return names


def load_embedded_photo(name: str = "coffee") -> Tensor:
    """Return the `skimage.data` photo `name` as a (3, H, W) tensor in [0, 1]."""
    return Encoding.from_bit_depth(8).decode(getattr(skimage.data, name)())


def render_obstruction(photo: Tensor, obstruction: str, distance: float, density: float = 1, seed: int = 0) -> Sample:
    """Render a color dual-pixel sample of an obstructed photo.

    Args:
        photo: (1 or 3, H, W) in [0, 1]. It is downscaled if it exceeds 800×600.
        obstruction: A name from `list_obstructions`.
        distance: The obstruction's distance from the lens in meters.
        density: Multiplies the synthesizer's default amount of obstruction.
        seed: Seeds the obstruction's random parameters.

    Raises:
        DpobsError: If `obstruction` is unknown or its synthesizer rejects a value.
    """
    defaults = _get_default_arguments(validate_choice("obstruction", obstruction, list_obstructions()))
    density_arguments = {key: float(np.mean(defaults[key])) * density for key in _DENSITY_ARGUMENTS if key in defaults}
    scale = min(1, _FRAME_SIZE.width / photo.shape[2], _FRAME_SIZE.height / photo.shape[1])
    height, width = (max(1, round(length * scale)) for length in photo.shape[1:])
    renderer = Renderer(
        {"type": obstruction, "distance": distance, **density_arguments},
        {"profile": "pixel4", "width": _FRAME_SIZE.width},
        (width, height),
        sensor={"vignetting": 0, "imbalance": 0},
    )
    pixels = Encoding.from_bit_depth(16).encode(resize(photo, (height, width)).expand(3, -1, -1))
    parameters = renderer.draw(np.random.default_rng(seed), fit_scene(pixels, 1, renderer.camera))
    return unstack_batch(renderer.render([parameters]))[0]


def _get_default_arguments(synthesizer_type: str) -> dict[str, Any]:
    signature = inspect.signature(SYNTHESIZERS.get(synthesizer_type), annotation_format=Format.FORWARDREF)
    return {name: parameter.default for name, parameter in signature.parameters.items()}
