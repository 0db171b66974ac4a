"""Obstructed captures with ground truth: two views or a single image, and optional masks and per-view targets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dpobs.datasets.base import get_scene_file
from dpobs.datasets.discovery import STORED_CAPTURES, require_files
from dpobs.datasets.encoding import DatasetEncoding
from dpobs.datasets.stored import StoredSet
from dpobs.datasets.templates import has_ground_truth
from dpobs.errors import DpobsError
from dpobs.io.pairing import CaptureFiles, contains_two_views
from dpobs.registry import DATASETS
from dpobs.structures import Sample, is_mask
from dpobs.utils.image_ops import compute_brightness_gain, select_green

_VIEW_KEYS = ("left", "right", "clean_left", "clean_right")


@DATASETS.register_module()
class StoredShots(StoredSet):
    """Captures with ground truth, as in the Freq-DP Net paper. The views may differ in size from the image.

    Attributes:
        encoding: The encoding that all splits share.
    """

    sample_label = "stored captures"
    encoding: DatasetEncoding

    @property
    def description(self) -> str:
        if self.options.match_histograms:
            return f"{super().description}, histograms matched"
        return super().description

    @property
    def has_views(self) -> bool:
        return self.captures[0].right is not None or contains_two_views(self.captures[0].left)

    def find_captures(self) -> list[CaptureFiles]:
        files = require_files(self.options, STORED_CAPTURES)
        captures = list(self.select_scenes({capture.name: capture for capture in files.captures}).values())
        if errors := describe_missing_roles(captures):
            raise DpobsError(errors[0])
        self.encoding = DatasetEncoding.decide(self.options.encoding, files.captures)
        self.notes += files.notes + self.encoding.notes
        return captures

    def list_scene_files(self) -> list[tuple[str, Path | None]]:
        return [(capture.name, get_scene_file(capture)) for capture in self.captures]

    def read_sample(self, files: dict[str, Path]) -> Sample:
        capture = self.encoding.read_capture(files)
        if capture.has_two_views:
            capture.require_two_views()
        images = {
            "left": capture.encoding.to_display(capture.left),
            "right": capture.encoding.to_display(capture.right),
            "image": capture.image_encoding.to_display(capture.image),
            **self.encoding.read_targets(files, capture),
        }
        if self.options.picture:
            gain = compute_brightness_gain([images["left"], images["right"]], images["image"])
            images |= {key: select_green(images[key]) * gain for key in _VIEW_KEYS if key in images}

        sample = {}
        for key, tensor in images.items():
            channels = tensor.expand(3, -1, -1) if self.options.is_color(key) else select_green(tensor)
            sample[key] = (channels > 0.5).float() if is_mask(key) else channels.clamp(0, 1)
        if self.options.match_histograms:
            sample["clean"] = match_histograms(sample["clean"], sample["image"], sample.get("mask"))
        return sample


def describe_missing_roles(captures: Sequence[CaptureFiles]) -> list[str]:
    """Return a message for every capture of one split that lacks a ground truth, or a file that another one has."""
    required_roles = set().union(*(capture.paths for capture in captures))
    if not has_ground_truth(required_roles) or "image" in required_roles:
        required_roles.add("clean")
    return [
        f"{capture.left}: has no {min(missing_roles)} file, unlike other captures; add it"
        for capture in captures
        if (missing_roles := required_roles - capture.paths.keys())
    ]


def match_histograms(clean: Tensor, image: Tensor, mask: Tensor | None) -> Tensor:
    """Match the histogram of each channel of `clean` to that of `image`.

    Args:
        clean: The (C, H, W) ground truth.
        image: The (C, H, W) obstructed image.
        mask: (1, H, W) pixels to exclude from both histograms. It is ignored if it covers the entire image.

    Returns:
        The (C, H, W) remapped ground truth.
    """
    unobstructed = np.ones(clean.shape[1:], bool)
    if mask is not None and not mask.all():
        unobstructed = (mask[0] < 0.5).numpy()
    matched_channels = []
    for source, reference in zip(clean.numpy(), image.numpy(), strict=True):
        source_levels, source_counts = np.unique(source[unobstructed], return_counts=True)
        reference_levels, reference_counts = np.unique(reference[unobstructed], return_counts=True)
        mapped_levels = np.interp(source_counts.cumsum(), reference_counts.cumsum(), reference_levels)
        matched_channels.append(np.interp(source, source_levels, mapped_levels))
    return torch.from_numpy(np.stack(matched_channels)).float()
