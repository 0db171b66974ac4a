"""Synthesis of obstructed dual-pixel samples from clean scenes."""

from dpobs.synthesis.base import Layer, Shot, Synthesizer
from dpobs.synthesis.compositor import Compositor
from dpobs.synthesis.noise import smooth_noise
from dpobs.synthesis.ranges import Range, interval, validate_probability
from dpobs.synthesis.renderer import Renderer
from dpobs.synthesis.sensor import Sensor
from dpobs.synthesis.synthesizers.blotches import Blotches
from dpobs.synthesis.synthesizers.fence.synthesizer import Fence
from dpobs.synthesis.synthesizers.mixtures import OneOf, Stack
from dpobs.synthesis.synthesizers.raindrops.synthesizer import Raindrops

__all__ = [
    "Blotches",
    "Compositor",
    "Fence",
    "Layer",
    "OneOf",
    "Raindrops",
    "Range",
    "Renderer",
    "Sensor",
    "Shot",
    "Stack",
    "Synthesizer",
    "interval",
    "smooth_noise",
    "validate_probability",
]
