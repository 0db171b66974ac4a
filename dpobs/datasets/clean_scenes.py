"""Datasets that render obstructions over the user's clean scenes: ordinary photos or real dual-pixel pairs."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dpobs.datasets.discovery import CLEAN_PAIRS, PHOTOS, require_files
from dpobs.datasets.encoding import DatasetEncoding
from dpobs.datasets.generated import generate_man_made_scene, generate_page
from dpobs.datasets.rendered import RenderedSet, expand_to_uint16
from dpobs.io.encoding import Encoding
from dpobs.io.pairing import CaptureFiles
from dpobs.registry import DATASETS
from dpobs.utils.image_ops import match_brightness, resize

_MIN_PHOTOS_PER_GENERATED_SCENE = 4


class _GeneratedScene(NamedTuple):
    generate: Callable[[np.random.Generator], np.ndarray]
    seed: int


@DATASETS.register_module()
class Photos(RenderedSet):
    """Ordinary photos, which the sensor model converts to dual-pixel pairs."""

    scene_label = "photos"

    def find_scenes(self) -> dict[str, Path | _GeneratedScene]:
        """Return the path of each photo, and the seed of each procedural scene."""
        files = require_files(self.options, PHOTOS)
        photos = self.select_scenes({capture.name: capture.left for capture in files.captures})
        self.encoding = DatasetEncoding.decide(self.options.encoding, files.captures)
        self.notes += files.notes + self.encoding.notes

        max_count = len(photos) // _MIN_PHOTOS_PER_GENERATED_SCENE if self.split == "train" else 0
        generated: dict[str, _GeneratedScene] = {}
        for label, generate, count in (
            ("generated", generate_man_made_scene, self.options.generated),
            ("page", generate_page, self.options.generated_pages),
        ):
            generated |= {f"<{label} {seed}>": _GeneratedScene(generate, seed) for seed in range(min(count, max_count))}
        if generated:
            self.scene_label = f"scenes ({len(photos)} photos and {len(generated)} generated)"
        return {**photos, **generated}

    def read_scene(self, source: Path | _GeneratedScene) -> list[np.ndarray]:
        if isinstance(source, _GeneratedScene):
            return [expand_to_uint16(source.generate(np.random.default_rng(source.seed)))]
        return [_encode_uint16(self.encoding.read_photo(source))]


@DATASETS.register_module()
class CleanPairs(RenderedSet):
    """Real unobstructed pairs, as in the DPRRN paper. Their vignetting and noise are preserved.

    Attributes:
        all_pairs: The pairs of every split.
    """

    scene_label = "clean pairs"

    @property
    def is_declared_clean(self) -> bool:
        """Whether the user has stated that the pairs are unobstructed."""
        options = self.options
        return options.clean_pairs or options.type == CLEAN_PAIRS or "clean_left" in (options.layout or ())

    def find_scenes(self) -> dict[str, CaptureFiles]:
        files = require_files(self.options, CLEAN_PAIRS)
        roles = ("left", "right", "image") if self.options.picture else ("left", "right")
        self.all_pairs = [
            CaptureFiles(pair.name, {role: pair.paths[role] for role in roles if role in pair.paths})
            for pair in files.captures
        ]
        self.encoding = DatasetEncoding.decide(self.options.encoding, self.all_pairs)
        self.notes += files.notes + self.encoding.notes
        if not self.is_declared_clean:
            self.notes.append("the pairs have no ground truth, so they serve as clean scenes to render over")
        return self.select_scenes({pair.name: pair for pair in self.all_pairs})

    def read_scene(self, source: CaptureFiles) -> list[np.ndarray]:
        capture = self.encoding.read_capture(source.paths)
        capture.require_two_views()
        views = [capture.encoding.to_display(view) for view in (capture.left, capture.right)]
        if not self.options.picture:
            return [_encode_uint16(view) for view in views]
        image = capture.image_encoding.to_display(capture.image)
        planes = [*match_brightness(views, image), resize(image, views[0].shape[1:])]
        return [_encode_uint16(plane) for plane in planes]


def _encode_uint16(image: Tensor) -> np.ndarray:
    return Encoding.from_bit_depth(16).encode(image)
