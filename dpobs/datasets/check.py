"""Dataset validation for `dpobs check`: finds errors that would distort metrics, before any training."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dpobs.datasets.base import DataOptions, get_scene_file
from dpobs.datasets.capture_check import CheckReport, check_capture
from dpobs.datasets.discovery import GENERIC_LAYOUTS, PHOTOS, STORED_CAPTURES, DatasetFiles, discover_files
from dpobs.datasets.encoding import DatasetEncoding
from dpobs.datasets.layouts import detect_layout
from dpobs.datasets.near_duplicates import find_near_duplicates
from dpobs.datasets.paired import describe_missing_roles
from dpobs.datasets.scene_record import compute_fingerprint
from dpobs.datasets.stored import StoredSet, get_working_size
from dpobs.errors import DpobsError
from dpobs.io.alignment import compute_thumbnail
from dpobs.io.canon import RAW_SUFFIXES
from dpobs.io.listing import list_directory
from dpobs.io.pairing import CaptureFiles, get_relative_name
from dpobs.io.splits import SPLITS, NoSuchSplitError, get_declared_split, select_split_scenes
from dpobs.registry import DATASETS
from dpobs.structures import Size


class _Scene(NamedTuple):
    capture: CaptureFiles
    split: str | None  # None if there are too few scenes to split


def check_dataset(
    options: DataOptions,
    geometry_options: Mapping[str, Any],
    crops: Sequence[Size],
    on_progress: Callable[[int, int], None],
) -> CheckReport:
    """Read and validate every capture that training would read, and every raw file, in time linear in their number.

    Args:
        options: The directory, and any declared type, layout or encoding.
        geometry_options: The `axis` and `swap` of `read_capture`.
        crops: The training crops, which every stored training sample must contain.
        on_progress: Called with the completed and the total count after each capture.

    Raises:
        DpobsError: If the directory does not exist or contains no images. Other errors are listed in the report.
    """
    report = CheckReport()
    scenes, encoding = _find_scenes(options, report)
    report.notes += encoding.notes
    scenes.sort(key=lambda scene: SPLITS.index(scene.split or "train"))  # so that every leaked test scene is reported
    valid_scenes = []
    thumbnails = []
    for completed_count, scene in enumerate(scenes, 1):
        files = scene.capture.paths
        try:
            capture = encoding.read_capture(files, **geometry_options)
            targets = encoding.read_targets(files, capture)
            if targets and scene.split == "train":
                for crop in crops:
                    get_working_size(scene.capture.left, capture.left.shape[1:], options.frame_width, crop)
            luma = check_capture(files, capture, targets, report)
        except DpobsError as error:
            report.problems.append(str(error))
        else:
            report.summary["splits"][f"in {scene.split or 'no split'}"] += 1
            if scene.split:
                valid_scenes.append(scene)
                thumbnails.append(compute_thumbnail(luma).flatten().numpy())
        on_progress(completed_count, len(scenes))
    if valid_scenes:
        report.problems += _find_split_leaks(valid_scenes, np.stack(thumbnails))
    return report


def _find_scenes(options: DataOptions, report: CheckReport) -> tuple[list[_Scene], DatasetEncoding]:
    type_name = detect_layout(options)
    if type_name and type_name not in GENERIC_LAYOUTS:
        dataset_type = DATASETS.get(type_name)
        if issubclass(dataset_type, StoredSet):
            return _list_stored_scenes(dataset_type, options, report), DatasetEncoding(options.encoding)
        report.summary["layout"][f"{type_name} dataset, which is not a StoredSet, so its images are paired by name"] = 1
        type_name = None

    directory = options.directory
    files = discover_files(options, type_name, ignored_suffixes=RAW_SUFFIXES)
    raw_paths = [] if options.layout else list_directory(directory).select_images(RAW_SUFFIXES)
    if not (files.captures or files.errors or raw_paths):
        raise DpobsError(f"{directory}: contains no images; check the path")
    report.problems += files.errors
    report.notes += filter(None, [files.ambiguity, *files.notes])
    report.summary["pairing"] += _count_captures(files) + Counter({"raw files": len(raw_paths)})

    scenes = _assign_splits(files.captures, directory)
    if files.type == STORED_CAPTURES:
        for split in (*SPLITS, None):
            report.problems += describe_missing_roles([scene.capture for scene in scenes if scene.split == split])
    for path in raw_paths:
        name = get_relative_name(directory, path)
        scenes.append(_Scene(CaptureFiles(name, {"left": path}), get_declared_split(name)))
    return scenes, DatasetEncoding.decide(options.encoding, files.captures)


def _count_captures(files: DatasetFiles) -> Counter[str]:
    counts: Counter[str] = Counter()
    for capture in files.captures:
        if files.type == PHOTOS:
            counts["photos"] += 1
        else:
            counts["pairs" if capture.right else "single images"] += 1
        counts.update(f"with a {role} file" for role in capture.paths if role not in ("left", "right"))
    return counts


def _list_stored_scenes(dataset_type: type[StoredSet], options: DataOptions, report: CheckReport) -> list[_Scene]:
    scenes = []
    for split in SPLITS:
        try:
            scenes += [_Scene(capture, split) for capture in dataset_type(options, split).captures]
        except NoSuchSplitError:
            continue
        except DpobsError as error:
            if str(error) not in report.problems:  # all splits may fail for the same cause
                report.problems.append(str(error))
    report.summary["pairing"][dataset_type.sample_label] = len(scenes)
    return scenes


def _assign_splits(captures: Sequence[CaptureFiles], directory: Path) -> list[_Scene]:
    """Split `captures` as training does."""
    captures_by_name = {capture.name: capture for capture in captures}
    splits: dict[str, str] = {}
    for split in SPLITS:
        with suppress(NoSuchSplitError):
            selected = select_split_scenes(
                captures_by_name, split, directory, None, lambda name: _get_fingerprint(captures_by_name[name])
            )
            splits = dict.fromkeys(selected, split) | splits
    return [_Scene(capture, splits.get(capture.name) or get_declared_split(capture.name)) for capture in captures]


def _get_fingerprint(capture: CaptureFiles) -> str:
    try:
        return compute_fingerprint(capture.name, get_scene_file(capture))
    except DpobsError:  # reported when the capture is read
        return capture.name


def _find_split_leaks(scenes: Sequence[_Scene], thumbnails: np.ndarray) -> list[str]:
    """Return a message for each capture whose scene also appears, earlier in `scenes`, in another split."""
    splits = [str(scene.split) for scene in scenes]
    matches = {index: first_index for first_index, index in find_near_duplicates(thumbnails, splits)}
    # An image without texture has no usable thumbnail, but its copies have its fingerprint.
    first_indices: dict[str, int] = {}
    for index, scene in enumerate(scenes):
        first_index = first_indices.setdefault(_get_fingerprint(scene.capture), index)
        if splits[first_index] != splits[index]:
            matches[index] = first_index
    return [
        f"{scenes[first_index].capture.left} ({splits[first_index]}) and {scenes[index].capture.left} "
        f"({splits[index]}) show the same scene; remove one, or put both in the same split directory"
        for index, first_index in sorted(matches.items())
    ]
