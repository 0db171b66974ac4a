"""The contract check of datasets."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import combinations
from typing import Any

import numpy as np
import torch

from dpobs.assembly.components import data_options
from dpobs.datasets import NoSuchSplitError, SampleSet, open_dataset
from dpobs.io.listing import summarize_items
from dpobs.io.splits import SPLITS
from dpobs.structures import Sample, Size, is_image, unstack_batch
from dpobs.testing.assertions import assert_shape, assert_true, copy_by_pickle, prefix_failures

_SYNTHESIS = {"synthesizer": {"type": "Blotches"}, "camera": {"profile": "pixel4", "width": 400}, "region": (96, 64)}
_REQUIRED_KEYS = ("left", "right", "image", "clean")
_CROP = Size(32, 24)


def check_dataset(data: Mapping[str, Any]) -> None:
    """Check that a dataset satisfies the `SampleSet` contract.

    For each split that exists, this checks the keys, shapes, value ranges and determinism of its first and last
    sample and of a batch of crops. No two splits may share a scene name.

    Args:
        data: The `data` section of a config, such as `dict(type=..., root=...)`. Frames must be at least 32×24.

    Raises:
        DpobsError: If `data` is invalid, or a file cannot be read.
        AssertionError: If any other check fails.
    """
    options = data_options({"data": dict(data), "synthesis": _SYNTHESIS})
    scene_names = {}
    for split in SPLITS:
        with suppress(NoSuchSplitError):
            dataset = open_dataset(options, split)
            with prefix_failures(f"{type(dataset).__name__}, {split} split"):
                _check_frames(dataset)
                _check_crops(dataset)
            scene_names[split] = {name for name, _ in dataset.list_scene_files()}
    assert_true(scene_names, f"{options.root}: has none of the splits {', '.join(SPLITS)}")
    for first, second in combinations(scene_names, 2):
        if shared_names := sorted(scene_names[first] & scene_names[second]):
            raise AssertionError(f"the {first} and {second} splits share scenes: {summarize_items(shared_names)}")


def _check_frames(dataset: SampleSet) -> None:
    assert_true(len(dataset), "it is empty; raise NoSuchSplitError for a split that does not exist")
    root = dataset.options.root
    assert_true(not root or root not in dataset.description, "`description` contains a path, which weights would store")
    for index in {0, len(dataset) - 1}:
        sample = dataset[index]
        _check_sample(dataset, sample)
        _check_equal(dataset[index], sample)


def _check_crops(dataset: SampleSet) -> None:
    def assemble_crops() -> Sample:
        draws = [dataset.draw(0, np.random.default_rng(seed), _CROP) for seed in range(2)]
        draws = copy_by_pickle(draws, "the result of `draw` must be picklable for data loader workers")
        return dataset.assemble(draws, "cpu")

    batch = assemble_crops()
    assert_true("radial" in batch, "a crop lacks 'radial'; see dpobs.structures.compute_radial_distance")
    _check_sample(dataset, unstack_batch(batch)[0], (_CROP.height, _CROP.width))
    _check_equal(assemble_crops(), batch)


def _check_sample(dataset: SampleSet, sample: Sample, size: tuple[int, ...] | None = None) -> None:
    """Check a sample whose (height, width) is `size`, or that of its `image` if `size` is None."""
    missing_keys = [key for key in _REQUIRED_KEYS if key not in sample]
    assert_true(not missing_keys, f"a sample lacks {', '.join(missing_keys)}")
    size = size or tuple(sample["image"].shape[-2:])
    for key, values in sample.items():
        channel_count = 3 if is_image(key) and dataset.options.is_color(key) else 1
        assert_shape(key, values, (channel_count, *size), "follow `options.is_color` and the `crop` of `draw`")
        assert_true(values.dtype == torch.float32, f"{key} is {values.dtype}; expected torch.float32")
        assert_true(((values >= 0) & (values <= 1)).all(), f"{key} has values outside [0, 1]")


def _check_equal(actual: Sample, expected: Sample) -> None:
    assert_true(
        all(torch.equal(actual[key], expected[key]) for key in expected),
        "the same index and seed produced different samples; take all randomness from the `rng` argument of `draw`",
    )
