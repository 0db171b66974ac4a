"""Datasets: samples that are rendered on the fly from clean scenes, and samples that are stored as files."""

from dpobs.datasets.base import DataOptions, NoSuchSplitError, SampleSet
from dpobs.datasets.clean_scenes import CleanPairs, Photos
from dpobs.datasets.dprrn import DPRRNSet
from dpobs.datasets.embedded import EmbeddedScenes
from dpobs.datasets.layouts import open_dataset
from dpobs.datasets.paired import StoredShots
from dpobs.datasets.random_crops import RandomCrops
from dpobs.datasets.rendered import RenderedSet
from dpobs.datasets.stored import StoredSet
from dpobs.datasets.synthesized import SynthesizedSet
from dpobs.io.pairing import CaptureFiles

__all__ = [
    "CaptureFiles",
    "CleanPairs",
    "DPRRNSet",
    "DataOptions",
    "EmbeddedScenes",
    "NoSuchSplitError",
    "Photos",
    "RandomCrops",
    "RenderedSet",
    "SampleSet",
    "StoredSet",
    "StoredShots",
    "SynthesizedSet",
    "open_dataset",
]
