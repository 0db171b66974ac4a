"""Reading and writing the datasets of `dpobs synth`: one directory per split, and a JSON index."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from dpobs.datasets.base import DataOptions, NoSuchSplitError
from dpobs.datasets.layouts import open_dataset
from dpobs.datasets.rendered import RenderedSet
from dpobs.datasets.stored import StoredSet
from dpobs.datasets.verification import verify_files
from dpobs.errors import DpobsError
from dpobs.io.atomic import write_json
from dpobs.io.encoding import Encoding
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.pairing import CaptureFiles
from dpobs.registry import DATASETS
from dpobs.structures import Sample, is_mask
from dpobs.synthesis.masks import build_mask_dict
from dpobs.synthesis.renderer import build_view_dict
from dpobs.utils.validation import validate_format_version

FORMAT_VERSION = 1

_INDEX_FILENAME = "dpobs_set.json"
_VIEW_KEYS = ("left", "right", "clean_left", "clean_right")
_MASK_KEYS = ("mask_left", "mask_right")
# Always written, but read only with `data.picture`; otherwise they are computed from the per-view keys.
_COMBINED_KEYS = ("image", "clean", "mask")


@DATASETS.register_module()
class SynthesizedSet(StoredSet):
    """A dataset written by `dpobs synth`. Its samples are bit-identical to the rendered ones."""

    sample_label = "stored synthetic samples"

    @classmethod
    def recognises(cls, directory: Path, /) -> bool:
        # Parents and subdirectories match too, or their obstructed views would be detected as `CleanPairs`.
        is_subdirectory = any((parent / _INDEX_FILENAME).is_file() for parent in directory.resolve().parents[:2])
        return is_subdirectory or any(directory.rglob(_INDEX_FILENAME))

    def find_captures(self) -> list[CaptureFiles]:
        directory = self.options.directory
        keys: tuple[str, ...] = _VIEW_KEYS + _MASK_KEYS
        if self.options.picture:
            keys += _COMBINED_KEYS
        return [
            CaptureFiles(scene_name, {key: _get_image_path(directory, self.split, index, key) for key in keys})
            for index, scene_name in enumerate(_read_scene_names(directory, self.split))
        ]

    @property
    def source_fingerprints(self) -> dict[str, str]:
        return self._metadata.get("fingerprints", {}).get(self.split, {})

    def get_obstruction_type(self, index: int) -> str | None:
        obstruction_types = self._metadata.get("obstruction_types", {}).get(self.split)
        return obstruction_types[index] if obstruction_types else None

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return json.loads((self.options.directory / _INDEX_FILENAME).read_bytes())

    def add_derived_keys(self, sample: Sample) -> Sample:
        views = build_view_dict(*(sample[key] for key in _VIEW_KEYS))
        masks = build_mask_dict(*(sample[key] > 0.5 for key in _MASK_KEYS))
        return views | masks | sample


def split_sample_count(count: int) -> dict[str, int]:
    """Divide `count` samples among the splits: 10% each, at least 1, to test and then val, and the rest to train."""
    test_count = max(1, count // 10)
    val_count = test_count if count >= 3 else 0
    return {"train": count - test_count - val_count, "val": val_count, "test": test_count}


def write_synthesized_set(
    output_directory: Path,
    options: DataOptions,
    sample_counts: Mapping[str, int],
    on_progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
) -> dict[str, str]:
    """Render samples and write them in the layout of `SynthesizedSet`.

    Args:
        output_directory: A new or empty directory.
        options: The clean scenes and the synthesis settings.
        sample_counts: The number of samples for each split. Splits with 0 are skipped.
        on_progress: Called with the completed and the total count after each sample.

    Returns:
        A description of each written split.

    Raises:
        DpobsError: If `output_directory` is not empty, or `options` selects a dataset that is already obstructed.
    """
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise DpobsError(f"{output_directory}: is not empty; specify a new output directory")
    sample_counts = {split: count for split, count in sample_counts.items() if count}
    options = replace(options, samples={**options.samples, **sample_counts})
    datasets = {split: _open_rendered_set(options, split) for split in sample_counts}
    scene_names = {
        split: [datasets[split].scene_name(index) for index in range(count)] for split, count in sample_counts.items()
    }

    index_path = output_directory / _INDEX_FILENAME
    metadata = {
        "format_version": FORMAT_VERSION,
        "synthesis": options.synthesis,
        "scenes": scene_names,
        "fingerprints": {split: _select_fingerprints(datasets[split], names) for split, names in scene_names.items()},
    }
    # The index is written first: without it, an interrupted dataset would be detected as `CleanPairs`.
    write_json(index_path, metadata | {"complete": False})
    sample_ids = [(split, index) for split, count in sample_counts.items() for index in range(count)]
    for completed_count, (split, index) in enumerate(sample_ids, 1):
        _write_sample(output_directory, datasets[split], index)
        on_progress(completed_count, len(sample_ids))
    obstruction_types = {
        split: [datasets[split].get_obstruction_type(index) for index in range(count)]
        for split, count in sample_counts.items()
    }
    write_json(index_path, metadata | {"obstruction_types": obstruction_types, "complete": True})
    return {
        split: f"{len(names)} samples of {len(set(names))} {datasets[split].scene_label}"
        for split, names in scene_names.items()
    }


def _select_fingerprints(dataset: RenderedSet, scene_names: Iterable[str]) -> dict[str, str]:
    used_names = set(scene_names)
    return {fingerprint: name for fingerprint, name in dataset.fingerprints.items() if name in used_names}


def _get_image_path(directory: Path, split: str, index: int, key: str) -> Path:
    return directory / split / key / f"{index:06d}.png"


def _read_scene_names(directory: Path, split: str) -> list[str]:
    """Return the scene name of each sample of `split` from the index file."""
    index_path = directory / _INDEX_FILENAME
    if not index_path.is_file():
        raise DpobsError(f"{directory}: has no {_INDEX_FILENAME}; specify the output directory of `dpobs synth`")
    try:
        metadata = json.loads(index_path.read_bytes())
        validate_format_version(index_path, metadata["format_version"], FORMAT_VERSION)
        scene_names = metadata["scenes"].get(split)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DpobsError(f"{index_path}: is corrupt ({error!r}); run `dpobs synth` again") from None
    if not metadata.get("complete"):
        raise DpobsError(f"{directory}: `dpobs synth` did not finish this dataset; delete it and write it again")
    if not scene_names:
        raise NoSuchSplitError(
            f"{directory}: has no {split} samples; run `dpobs synth` without --split and with a larger --count"
        )
    return scene_names


def _open_rendered_set(options: DataOptions, split: str) -> RenderedSet:
    dataset = open_dataset(options, split)
    if not isinstance(dataset, RenderedSet):
        raise DpobsError(f"{options.root}: is already obstructed; specify a directory of photos or clean pairs")
    verify_files(dataset)
    return dataset


def _write_sample(output_directory: Path, dataset: RenderedSet, index: int) -> None:
    sample = dataset[index]
    for key in _VIEW_KEYS + _MASK_KEYS + _COMBINED_KEYS:
        encoding = Encoding.from_bit_depth(8 if is_mask(key) else dataset.renderer.bits)
        path = _get_image_path(output_directory, dataset.split, index, key)
        write_image(path, DecodedImage(encoding.encode(sample[key])))
