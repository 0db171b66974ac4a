"""The synthesizer interface: given a scene and a camera, a synthesizer renders an unblurred obstruction layer.

Shapes use B for the batch size, V for the number of views and C for the number of channels.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dpobs.errors import DpobsError
from dpobs.optics import Camera, Window, Windows
from dpobs.utils.image_ops import select_green

_RADIANCE_LIMITS = (0, 1e6)
_OPACITY_LIMITS = (0, 1)
_DISTANCE_LIMITS = (0.005, 1e6)  # meters
_LIMIT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Layer:
    """An unblurred obstruction, as a pinhole camera sees it. `painted` and `added` build one from simpler shapes.

    Args:
        radiance: (B, V, C, H, W) linear light, premultiplied by opacity. V is 1, or that of `Shot.scene` if the
            radiance differs between views. C is 1 or 3; a grayscale scene uses the green channel.
        opacity: (B, 1, 1, H, W) in [0, 1]. A sample whose opacity is zero everywhere is additive, like a reflection.
        distance: Distance from the lens in meters: a scalar, or a map that broadcasts to (B, H, W).
    """

    radiance: Tensor
    opacity: Tensor
    distance: Tensor | float

    @classmethod
    def painted(cls, colour: Tensor | float, opacity: Tensor, distance: Tensor | float) -> Layer:
        """Build a layer that occludes the scene.

        Args:
            colour: Linear color, not premultiplied: (B, 3, H, W), grayscale (B, H, W), or a scalar.
            opacity: (B, H, W), boolean or in [0, 1]. Dimensions of size 1 broadcast, here and in `colour`.
            distance: See `Layer`.
        """
        if isinstance(colour, Tensor) and colour.ndim == 3:
            colour = colour[:, None]
        opacity = opacity[:, None].float()
        return cls((colour * opacity)[:, None], opacity[:, None], distance)

    @classmethod
    def added(cls, light: Tensor, distance: Tensor | float) -> Layer:
        """Build an additive layer, which has zero opacity.

        Args:
            light: (B, C, H, W) linear light to add to the scene.
            distance: See `Layer`.
        """
        return cls(light[:, None], torch.zeros_like(light[:, None, :1]), distance)

    @classmethod
    def join(cls, layers: Sequence[Layer]) -> Layer:
        """Concatenate single-sample `layers` into a batch, broadcasting their views and channels."""
        radiance = torch.cat(torch.broadcast_tensors(*(layer.radiance for layer in layers)))
        opacity = torch.cat([layer.opacity for layer in layers])
        depth = torch.cat([layer.depth for layer in layers])
        return cls(radiance, opacity, depth)

    def select(self, indices: Sequence[int]) -> Layer:
        """Return the samples at the batch `indices`."""
        indices = list(indices)
        return Layer(self.radiance[indices], self.opacity[indices], self.depth[indices])

    @property
    def depth(self) -> Tensor:
        """`distance` expanded to (B, H, W)."""
        return torch.as_tensor(self.distance).to(self.radiance).expand_as(self.opacity[:, 0, 0])

    @property
    def is_additive(self) -> Tensor:
        """(B,) boolean, true for samples with nonzero radiance and zero opacity."""
        return (self.opacity.flatten(1).amax(1) == 0) & (self.radiance.flatten(1).amax(1) > 0)


@dataclass(frozen=True)
class Shot:
    """The context of `Synthesizer.render`: a batch of crop windows and their scenes.

    Args:
        windows: The crops to render, including the blur margin.
        scene: (B, V, C, h, w) downsampled full frames, in linear light.
    """

    windows: Windows
    scene: Tensor

    def batch(self, parameters: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Collate per-sample parameters into float tensors on the scene's device.

        Args:
            parameters: One mapping per sample, all with the same keys.

        Returns:
            A tensor per key: (B, 1, 1) for scalars, and (B, N, 1, 1) for sequences such as colors.
        """
        tensors = {}
        for name in parameters[0]:
            values = np.array([sample[name] for sample in parameters], np.float32)
            tensors[name] = torch.from_numpy(values).to(self.scene)[..., None, None]
        return tensors

    def on_pane(self, distance: Tensor | float) -> tuple[Tensor, Tensor]:
        """Project every pixel onto a plane that is parallel to the sensor.

        Args:
            distance: Distance to the plane in meters, a scalar or (B, 1, 1).

        Returns:
            The x and y coordinates in millimeters, each (B, H, W). y points down.
        """
        x, y = torch.broadcast_tensors(*self.windows.rays())
        return 1000 * distance * x, 1000 * distance * y

    def mean_light(self) -> Tensor:
        """Return the scene's (B, C, 1, 1) mean color, which approximates the illumination of an obstruction."""
        return self.scene.mean((1, 3, 4))[..., None, None]

    def look(self, ray_x: Tensor, ray_y: Tensor) -> Tensor:
        """Sample the scene along camera rays (x, y, 1). Rays outside the frame get the border value.

        Args:
            ray_x, ray_y: (B, H, W) ray components.

        Returns:
            (B, V, C, H, W) linear light.
        """
        camera = self.windows.camera
        grid = torch.stack(camera.to_field(*camera.to_pixel(ray_x, ray_y)), dim=-1)
        sampled = F.grid_sample(self.scene.flatten(1, 2), grid, padding_mode="border", align_corners=False)
        return sampled.unflatten(1, self.scene.shape[1:3])

    def select(self, indices: Sequence[int]) -> Shot:
        """Return the samples at the batch `indices`."""
        return Shot(self.windows.select(indices), self.scene[list(indices)])


class Synthesizer[Parameters](ABC):
    """Base class of obstruction types. All randomness belongs in `draw`; `Compositor` applies the optics."""

    def for_split(self, split: str) -> Synthesizer[Parameters]:
        """Return the synthesizer for `split`: "train", "val" or "test". Override it to hold out test obstructions."""
        return self

    def depends_on_scene(self, parameters: Parameters) -> bool:
        """Return whether `render` reads the scene for this draw. If not, the layer cache may use other scenes."""
        return True

    def get_obstruction_type(self, parameters: Parameters) -> str:
        """Return the name under which the metrics of this draw are grouped."""
        return type(self).__name__

    @abstractmethod
    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> Parameters:
        """Sample the parameters of one obstruction, on the CPU.

        Args:
            rng: The only permitted source of randomness.
            camera: The virtual camera.
            window: The crop that will be rendered, including the blur margin.

        Returns:
            Any picklable value.
        """

    @abstractmethod
    def render(self, parameters: Sequence[Parameters], shot: Shot) -> Layer | Sequence[Layer]:
        """Render a batch of obstructions deterministically.

        Args:
            parameters: One result of `draw` per sample.
            shot: The crop windows and their scenes.

        Returns:
            One layer, or several in any order, of size `shot.windows.size` and on the device of `shot.scene`.
        """


def render_layers[Parameters](
    synthesizer: Synthesizer[Parameters], parameters: Sequence[Parameters], shot: Shot
) -> list[Layer]:
    """Call `synthesizer.render(parameters, shot)`, then validate and sort its output.

    Returns:
        Layers with the scene's channel count, sorted from far to near within each sample.

    Raises:
        DpobsError: If the output has the wrong type, shape or value range.
    """
    output = synthesizer.render(parameters, shot)
    outputs = list(output) if isinstance(output, Sequence) and output else [output]
    layers = [_validate_layer(layer, shot, type(synthesizer).__name__) for layer in outputs]
    if len(layers) == 1:
        return layers
    mean_depths = torch.stack([layer.depth.mean((1, 2)) for layer in layers])
    far_to_near = mean_depths.argsort(dim=0, descending=True, stable=True)  # (layer count, B)
    return [
        Layer.join([layers[layer_index].select([sample_index]) for sample_index, layer_index in enumerate(indices)])
        for indices in far_to_near.tolist()
    ]


def _validate_layer(layer: object, shot: Shot, synthesizer_name: str) -> Layer:
    """Validate `layer`, and convert it to the dtype, device and channel count of `shot.scene`."""
    source = f"{synthesizer_name}.render"
    if not isinstance(layer, Layer):
        raise DpobsError(f"{source} returned {type(layer).__name__}; return a Layer or a non-empty list of Layers")

    batch_size, view_count, channel_count = shot.scene.shape[:3]
    width, height = shot.windows.size
    radiance_shapes = {(batch_size, v, c, height, width) for v in (1, view_count) for c in (1, 3)}
    _validate_shape(f"{source}: radiance", layer.radiance, radiance_shapes)
    _validate_shape(f"{source}: opacity", layer.opacity, {(batch_size, 1, 1, height, width)})

    radiance = layer.radiance.to(shot.scene)
    opacity = layer.opacity.to(shot.scene)
    layer = Layer(radiance if channel_count == 3 else select_green(radiance), opacity, layer.distance)
    try:
        depth = layer.depth
    except RuntimeError:
        raise DpobsError(
            f"{source}: distance does not broadcast to {(batch_size, height, width)}; use a scalar or shape (B, 1, 1)"
        ) from None
    _validate_range(f"{source}: radiance", radiance, *_RADIANCE_LIMITS)
    _validate_range(f"{source}: opacity", opacity, *_OPACITY_LIMITS)
    _validate_range(f"{source}: distance in meters", depth, *_DISTANCE_LIMITS)
    return replace(layer, radiance=layer.radiance.expand(-1, -1, channel_count, -1, -1))


def _validate_shape(name: str, values: Tensor, allowed_shapes: Collection[tuple[int, ...]]) -> None:
    shape = tuple(values.shape)
    if shape not in allowed_shapes:
        raise DpobsError(f"{name} has shape {shape}; expected {' or '.join(map(str, sorted(allowed_shapes)))}")


def _validate_range(name: str, values: Tensor, minimum: float, maximum: float) -> None:
    low, high = map(float, values.aminmax())
    if not (low >= minimum - _LIMIT_TOLERANCE and high <= maximum + _LIMIT_TOLERANCE):  # also rejects NaN
        raise DpobsError(f"{name} has range [{low:g}, {high:g}]; expected values in [{minimum:g}, {maximum:g}]")
