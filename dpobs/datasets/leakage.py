"""Guards against metrics on the wrong samples: scenes seen in training, and obstructed pairs taken for clean ones."""

import filecmp
from collections.abc import Collection, Sequence
from pathlib import Path

from dpobs.datasets.base import SampleSet
from dpobs.datasets.clean_scenes import CleanPairs
from dpobs.datasets.scene_record import compute_fingerprint
from dpobs.errors import DpobsError
from dpobs.io.listing import summarize_items


def find_seen_scenes(dataset: SampleSet, fingerprints: Collection[str]) -> list[str]:
    """Return the sorted names of the scenes of `dataset` that have one of `fingerprints`."""
    if not fingerprints:
        return []
    scenes = dataset.fingerprints | dataset.source_fingerprints
    return sorted({name for fingerprint, name in scenes.items() if fingerprint in fingerprints})


def validate_distinct_splits(datasets: Sequence[SampleSet]) -> None:
    """Raise `DpobsError` if two of `datasets`, which are splits of one dataset, have an identical scene file."""
    first_occurrences: dict[str, tuple[Path, str]] = {}
    duplicates = []
    for dataset in datasets:
        for name, path in dataset.list_scene_files():
            if path is None:
                continue
            first_path, split = first_occurrences.setdefault(compute_fingerprint(name, path), (path, dataset.split))
            # A fingerprint covers only part of a file.
            if split != dataset.split and first_path != path and filecmp.cmp(first_path, path, shallow=False):
                duplicates.append(f"{first_path} ({split}) and {path} ({dataset.split})")
    if duplicates:
        raise DpobsError(f"identical images are in two splits: {summarize_items(duplicates)}; remove one of each pair")


def validate_pairs_are_clean(dataset: SampleSet, seen_scenes: Collection[str]) -> None:
    """Raise `DpobsError` if `dataset` renders over pairs that may be obstructed.

    Args:
        dataset: A dataset to evaluate on.
        seen_scenes: Fingerprints of training scenes. A directory that contains one was used as clean pairs before.
    """
    if type(dataset) is not CleanPairs or dataset.is_declared_clean:
        return
    if not any(compute_fingerprint(pair.name, pair.left) in seen_scenes for pair in dataset.all_pairs):
        raise DpobsError(
            f"{dataset.options.directory}: has pairs without ground truth; if they are obstructed, no metric can be "
            "computed, so use `dpobs restore`; if they are clean, pass --clean-pairs to render obstructions over them"
        )
