"""Synthesizers that combine other synthesizers."""

import copy
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch

from dpobs.errors import DpobsError
from dpobs.optics import Camera, Window
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis.base import Layer, Shot, Synthesizer, render_layers
from dpobs.synthesis.ranges import interval, validate_probability
from dpobs.utils.validation import validate_type

MixtureParameters = dict[int, Any]  # the parameters of each part that a sample includes, by index into `parts`


class _Mixture(Synthesizer[MixtureParameters]):
    """Base class that builds and renders `parts`. A subclass's `draw` selects the parts of a sample by `weights`."""

    def __init__(self, parts: Sequence[Mapping[str, Any]], weights: Sequence[float], weights_key: str) -> None:
        name = type(self).__name__
        if not parts:
            raise DpobsError(f"{name}: parts is empty; list at least one synthesizer")
        if len(weights) != len(parts) or not sum(weights):
            raise DpobsError(f"{name}: {weights_key}={weights} must have {len(parts)} values, one per part, not all 0")
        self.parts: list[Synthesizer[Any]] = [SYNTHESIZERS.build(config) for config in parts]
        self.weights = np.array(weights, float)

    def for_split(self, split: str) -> _Mixture:
        mixture = copy.copy(self)
        mixture.parts = [synthesizer.for_split(split) for synthesizer in self.parts]
        return mixture

    def depends_on_scene(self, parameters: MixtureParameters) -> bool:
        return any(self.parts[index].depends_on_scene(part) for index, part in parameters.items())

    def get_obstruction_type(self, parameters: MixtureParameters) -> str:
        if len(parameters) > 1:
            return super().get_obstruction_type(parameters)
        ((index, part_parameters),) = parameters.items()
        return self.parts[index].get_obstruction_type(part_parameters)

    def render(self, parameters: Sequence[MixtureParameters], shot: Shot) -> list[Layer]:
        """Render each part for the samples that include it, then repack the results into the fewest layers to blur."""
        layers_by_sample: list[list[Layer]] = [[] for _ in parameters]
        for part_index, synthesizer in enumerate(self.parts):
            sample_indices = [index for index, sample in enumerate(parameters) if part_index in sample]
            if not sample_indices:
                continue
            part_parameters = [parameters[index][part_index] for index in sample_indices]
            for layer in render_layers(synthesizer, part_parameters, shot.select(sample_indices)):
                for layer_row, sample_index in enumerate(sample_indices):
                    layers_by_sample[sample_index].append(layer.select([layer_row]))
        empty_layer = _build_empty_layer(layers_by_sample[0][0])
        return [Layer.join(layers) for layers in zip_longest(*layers_by_sample, fillvalue=empty_layer)]


@SYNTHESIZERS.register_module()
class OneOf(_Mixture):
    """Selects one of several synthesizers for each sample.

    Args:
        parts: Synthesizer configs.
        weights: The relative frequency of each part. Defaults to uniform.
        names: The obstruction type that each part's metrics are reported under. None keeps a part's own.

    Raises:
        DpobsError: If `parts` is empty, `weights` has the wrong length, a negative value or only zeros, or `names`
            has the wrong length.
    """

    def __init__(
        self,
        parts: Sequence[Mapping[str, Any]],
        weights: Sequence[float] | None = None,
        names: Sequence[str | None] | None = None,
    ) -> None:
        super().__init__(parts, _parse_weights("weights", weights, len(parts)), "weights")
        self.names = [None] * len(parts) if names is None else names
        if len(self.names) != len(parts):
            raise DpobsError(f"OneOf: names={names} must have {len(parts)} values, one per part")
        for index, name in enumerate(self.names):
            validate_type(f"names[{index}]", name, str | None)

    def get_obstruction_type(self, parameters: MixtureParameters) -> str:
        (index,) = parameters
        return self.names[index] or super().get_obstruction_type(parameters)

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> MixtureParameters:
        index = int(rng.choice(len(self.parts), p=self.weights / self.weights.sum()))
        return {index: self.parts[index].draw(rng, camera, window)}


@SYNTHESIZERS.register_module()
class Stack(_Mixture):
    """Combines several obstructions in one sample, each at its distance. Nearer ones occlude farther ones.

    Args:
        parts: Synthesizer configs, in any order.
        chances: The probability of including each part, independently but conditioned on including at least one.
            Defaults to 1 for all parts.

    Raises:
        DpobsError: If `parts` is empty, or `chances` has the wrong length, a value outside [0, 1] or only zeros.
    """

    def __init__(self, parts: Sequence[Mapping[str, Any]], chances: Sequence[float] | None = None) -> None:
        values = _parse_weights("chances", chances, len(parts))
        super().__init__(parts, [validate_probability("chances", value) for value in values], "chances")

    def draw(self, rng: np.random.Generator, camera: Camera, window: Window) -> MixtureParameters:
        # Sample the first included part directly, which rules out an empty sample. Later parts are independent.
        first_probabilities = self.weights * np.cumprod([1, *(1 - self.weights[:-1])])
        first = int(rng.choice(len(self.parts), p=first_probabilities / first_probabilities.sum()))
        later = [index for index in range(first + 1, len(self.parts)) if rng.random() < self.weights[index]]
        return {index: self.parts[index].draw(rng, camera, window) for index in (first, *later)}


def _parse_weights(name: str, values: Sequence[float] | None, part_count: int) -> list[float]:
    """Validate that `values` are non-negative numbers. None gives a weight of 1 for each part."""
    if values is None:
        return [1.0] * part_count
    for index, value in enumerate(values):
        validate_type(f"{name}[{index}]", value, float)
    return [interval(name, value)[0] for value in values]


def _build_empty_layer(reference: Layer) -> Layer:
    return Layer(torch.zeros_like(reference.radiance[:, :1]), torch.zeros_like(reference.opacity), reference.distance)
