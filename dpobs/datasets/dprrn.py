"""The datasets published by the DPRRN authors, in the layout of their archives."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from dpobs.datasets.base import NoSuchSplitError
from dpobs.datasets.stored import StoredSet
from dpobs.errors import DpobsError
from dpobs.io.listing import find_images, summarize_items
from dpobs.io.pairing import CaptureFiles
from dpobs.io.splits import split_scenes_by_hash
from dpobs.registry import DATASETS
from dpobs.structures import Sample
from dpobs.synthesis.masks import build_mask_dict, compute_changed_mask

# The letter that ends the file name for each sample key.
_INPUT_LETTERS = {"left": "L", "right": "R", "image": "C"}
_TARGET_LETTERS = {"clean_left": "L", "clean_right": "R", "clean": "C"}


@DATASETS.register_module()
class DPRRNSet(StoredSet):
    """DPRRN's synthetic or real dataset. Its val/ is the test split, so validation scenes are held out of train/."""

    sample_label = "samples in DPRRN's layout"

    @classmethod
    def recognises(cls, directory: Path, /) -> bool:
        return bool(_find_split_directories(directory))

    def find_captures(self) -> list[CaptureFiles]:
        directory = self._select_split_directory()
        captures = _list_captures(directory)
        if self.split == "test":
            return captures
        scene_names = split_scenes_by_hash({capture.name for capture in captures}, self.split, ["val"], directory)
        return [capture for capture in captures if capture.name in scene_names]

    def add_derived_keys(self, sample: Sample) -> Sample:
        if "clean_left" not in sample:
            return sample  # a real capture differs from its ground truth everywhere, so no mask can be derived
        left_mask = compute_changed_mask(sample["left"], sample["clean_left"])
        right_mask = compute_changed_mask(sample["right"], sample["clean_right"])
        return sample | build_mask_dict(left_mask, right_mask)

    def _select_split_directory(self) -> Path:
        root = self.options.directory
        reads_train_directory = self.split != "test"
        directories = [
            path
            for path in _find_split_directories(root)
            if (path.resolve().name.lower() == "train") == reads_train_directory
        ]
        if not directories and reads_train_directory:
            raise NoSuchSplitError(f"{root}: has no train/ directory; its val/ is the test split")
        if not directories:
            raise NoSuchSplitError(f"{root}: has no val/ directory, which is the test split")
        if len(directories) > 1:
            candidates = ", ".join(str(path.parent) for path in directories)
            raise DpobsError(f"{root}: contains several datasets; specify one of {candidates}")
        return directories[0]


def _find_split_directories(root: Path) -> list[Path]:
    return sorted(path.parent for path in root.rglob("dp_rainy"))


def _list_captures(split_directory: Path) -> list[CaptureFiles]:
    input_directory = split_directory / "dp_rainy"
    target_directory = split_directory / "dp_gt"
    target_paths = find_images(target_directory)
    files_by_stem = _group_synthetic_files(input_directory, target_paths)
    if not files_by_stem:
        files_by_stem = _group_real_files(input_directory, target_paths)
    if not files_by_stem:
        raise DpobsError(f"{target_directory}: contains no image with GT in its name; extract the archive again")
    grouped_paths = {path for files in files_by_stem.values() for path in files.values()}
    if leftovers := [path for path in find_images(input_directory) + target_paths if path not in grouped_paths]:
        raise DpobsError(
            f"{split_directory}: DPRRN's layout does not explain {summarize_items(leftovers)}; "
            "add the ground truth, remove the files, or set data.layout"
        )
    stems = sorted(files_by_stem, key=lambda stem: (len(stem), stem))  # numeric order without zero padding
    return [CaptureFiles(_compute_scene_name(files_by_stem[stem]["clean"]), files_by_stem[stem]) for stem in stems]


def _group_synthetic_files(input_directory: Path, target_paths: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Group the files STEM_{L,R,C} and STEM_GT_{L,R,C} by stem."""
    files_by_stem = {}
    for path in target_paths:
        if path.stem.endswith(("_GT_L", "_GT_R", "_GT_C")):
            stem = path.stem[: -len("_GT_C")]
            inputs = {key: input_directory / f"{stem}_{letter}{path.suffix}" for key, letter in _INPUT_LETTERS.items()}
            targets = {key: path.with_stem(f"{stem}_GT_{letter}") for key, letter in _TARGET_LETTERS.items()}
            files_by_stem[stem] = inputs | targets
    return files_by_stem


def _group_real_files(input_directory: Path, target_paths: Sequence[Path]) -> dict[str, dict[str, Path]]:
    """Group each target with the inputs that have L, R or C instead of GT in their names."""
    files_by_stem = {}
    for path in target_paths:
        if "GT" in path.name:
            inputs = {key: input_directory / path.name.replace("GT", letter) for key, letter in _INPUT_LETTERS.items()}
            files_by_stem[path.stem] = inputs | {"clean": path}
    return files_by_stem


def _compute_scene_name(clean_path: Path) -> str:
    """Hash the ground truth, which is identical for samples of one scene. File names do not identify the scene."""
    if not clean_path.is_file():
        return ""  # `StoredSet` reports the missing file
    return hashlib.sha256(clean_path.read_bytes()).hexdigest()[:12]
