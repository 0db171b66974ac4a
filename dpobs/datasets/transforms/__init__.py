"""Augmentations of training batches."""

from dpobs.datasets.transforms.base import BatchTransform, TransformPipeline
from dpobs.datasets.transforms.geometric import AsSubject, DualPixelFlip, FlipAndTurn
from dpobs.datasets.transforms.photometric import Grain, ImageMismatch, RandomChannels, RandomTone

__all__ = [
    "AsSubject",
    "BatchTransform",
    "DualPixelFlip",
    "FlipAndTurn",
    "Grain",
    "ImageMismatch",
    "RandomChannels",
    "RandomTone",
    "TransformPipeline",
]
