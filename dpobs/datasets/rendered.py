"""The base class of datasets that render their samples on the fly from clean scenes."""

import math
import os
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dpobs.datasets.base import DataOptions, SampleSet, get_scene_file, select_channels
from dpobs.structures import Sample, Shift, Size, compute_radial_distance
from dpobs.synthesis import Renderer
from dpobs.synthesis.framing import Scene, fit_scene
from dpobs.synthesis.renderer import SampleParameters
from dpobs.utils.validation import build_from_config

_MAX_READER_THREADS = 16
_UNOBSTRUCTED_TYPE = "clear"


class RenderedSet(SampleSet):
    """Fits clean scenes to the camera frame, caches them, and renders obstructions over them.

    A subclass implements `find_scenes` and `read_scene`.

    Attributes:
        scene_label: A plural noun for the scenes, used in `description`.
        scene_sources: The result of `find_scenes`.
        scene_names: The keys of `scene_sources`.
    """

    scene_label: str

    def __init__(self, options: DataOptions, split: str) -> None:
        super().__init__(options, split)
        self.renderer = build_from_config(Renderer, {**options.synthesis, "picture": options.picture, "split": split})
        self.scene_sources = self.find_scenes()
        self.scene_names = list(self.scene_sources)
        self._scene_cache: dict[str, Scene] = {}
        self._obstruction_types: dict[int, str] = {}  # by sample index; cached, because a draw reads the scene
        self._cached_bytes = 0
        self._cache_limit_bytes = options.scene_cache_gb * 2**30

    @abstractmethod
    def find_scenes(self) -> dict[str, Any]:
        """Return the argument of `read_scene` for each scene of this split, keyed by scene name."""

    @abstractmethod
    def read_scene(self, source: Any) -> list[np.ndarray]:
        """Return [photo], [left, right] or [left, right, color image] as (H, W, C) gamma-encoded uint16 arrays."""

    @property
    def description(self) -> str:
        scene_count = len(self.scene_names)
        if self.split != "train":
            scene_count = min(scene_count, len(self))
        return f"{len(self)} samples rendered from {scene_count} {self.scene_label}"

    def __len__(self) -> int:
        sample_count = self.options.samples[self.split]
        if self.split == "test":  # every scene is tested at least once
            return max(sample_count, len(self.scene_names))
        return sample_count

    def scene_name(self, index: int) -> str:
        scene_count = len(self.scene_names)
        if len(self) >= scene_count:
            return self.scene_names[index % scene_count]
        return self.scene_names[index * scene_count // len(self)]  # evenly spaced over the scenes

    def get_obstruction_type(self, index: int) -> str:
        if index not in self._obstruction_types:
            self._draw_full_frame(index)
        return self._obstruction_types[index]

    def list_scene_files(self) -> list[tuple[str, Path | None]]:
        return [(name, get_scene_file(source)) for name, source in self.scene_sources.items()]

    @property
    def exceeds_scene_cache(self) -> bool:
        """Whether the scenes, if each is as large as the frame, need more than `data.scene_cache_gb`."""
        channel_count = 3 if self.options.is_color("image") else 1
        frame_bytes = math.prod(self.renderer.camera.size) * channel_count * np.dtype(np.uint16).itemsize
        return len(self.scene_names) * frame_bytes > self._cache_limit_bytes

    def preload(self) -> None:
        def cache_scene(name: str) -> None:
            if self._cached_bytes < self._cache_limit_bytes:
                self._load_scene(name)

        # Each read suppresses warnings, which is not thread-safe; `catch_warnings` restores the filters afterward.
        thread_count = min(_MAX_READER_THREADS, os.process_cpu_count() or 1)
        with warnings.catch_warnings(), ThreadPoolExecutor(thread_count) as pool:
            list(pool.map(cache_scene, self.scene_names))

    def draw(self, index: int, rng: np.random.Generator, crop: Size | None, shift: Shift = (0, 0)) -> SampleParameters:
        # An epoch may have fewer samples than there are scenes, so training picks a random scene and ignores `index`.
        name = self.scene_names[rng.integers(len(self.scene_names))] if crop else self.scene_name(index)
        return self.renderer.draw(rng, self._load_scene(name), crop, shift)

    def assemble(self, draws: Sequence[SampleParameters], device: torch.device | str) -> Sample:
        batch = self.renderer.render(draws, device)
        is_uncropped = draws[0].scene_crop.window[2:] == self.renderer.region
        if is_uncropped:
            del batch["mask_opacity"]  # only training uses it, and a stored copy of the sample would not have it
            return batch
        return batch | {"radial": self.compute_radial(draws).to(device)}

    def compute_radial(self, draws: Sequence[SampleParameters]) -> Tensor:
        """Return each pixel's distance from the center of the region, as (B, 1, H, W) on the CPU."""
        region = self.renderer.region
        region_x, region_y = (np.array(self.renderer.camera.size) - region) // 2
        windows = [parameters.scene_crop.window for parameters in draws]
        return torch.stack(
            [
                compute_radial_distance(region, (x - region_x, y - region_y, width, height))
                for x, y, width, height in windows
            ]
        )

    def _draw_full_frame(self, index: int) -> SampleParameters:
        parameters: SampleParameters = super()._draw_full_frame(index)
        obstruction_type = self.renderer.synthesizer.get_obstruction_type(parameters.obstruction)
        self._obstruction_types[index] = obstruction_type if parameters.is_obstructed else _UNOBSTRUCTED_TYPE
        return parameters

    def _load_scene(self, name: str) -> Scene:
        if name in self._scene_cache:
            return self._scene_cache[name]
        is_color = self.options.is_color("image")
        views = [select_channels(view, is_color) for view in self.read_scene(self.scene_sources[name])]
        scene = fit_scene(np.concatenate(views, axis=2), len(views), self.renderer.camera)
        # Access is uniformly random, so eviction would not improve the hit rate.
        if self._cached_bytes < self._cache_limit_bytes:
            self._scene_cache[name] = scene
            self._cached_bytes += scene.pixels.nbytes
        return scene


def expand_to_uint16(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 `pixels` to uint16, mapping 255 to 65535."""
    return pixels * np.uint16(257)
