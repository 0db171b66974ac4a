"""Finding the captures of the datasets that have no fixed layout, from `data.layout` or from the file names."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from dpobs.datasets.base import DataOptions, get_scene_file
from dpobs.datasets.photo_check import find_photo_ambiguity
from dpobs.datasets.scene_record import SceneRecord, compute_fingerprint
from dpobs.datasets.templates import Layout, format_layout, has_ground_truth, has_inputs, match_layout, suggest_layout
from dpobs.errors import DpobsError
from dpobs.io.listing import list_directory, summarize_items
from dpobs.io.pairing import (
    CaptureFiles,
    Grouping,
    describe_unpaired_view,
    get_relative_name,
    group_files,
    is_named_as_target,
    is_named_as_view,
)
from dpobs.io.roles import split_words

# The types in `DATASETS` whose files this module finds.
STORED_CAPTURES = "StoredShots"
CLEAN_PAIRS = "CleanPairs"
PHOTOS = "Photos"
GENERIC_LAYOUTS = (STORED_CAPTURES, CLEAN_PAIRS, PHOTOS)

_OBSTRUCTED_WORDS = {"lq", "degraded", "obstructed"}


@dataclass
class DatasetFiles:
    """The files of all splits of a dataset.

    Attributes:
        type: One of `GENERIC_LAYOUTS`.
        captures: A photo or a single input image has the role "left", and its capture has no "right".
        errors: A message for every file, or kind of file, that the layout does not explain.
        ambiguity: Why the user must choose the type of an otherwise valid dataset, if they must.
        notes: Messages for the log.
    """

    type: str
    captures: list[CaptureFiles]
    errors: list[str] = field(default_factory=list)
    ambiguity: str | None = None
    notes: list[str] = field(default_factory=list)


def discover_files(
    options: DataOptions, dataset_type: str | None = None, ignored_suffixes: Collection[str] = ()
) -> DatasetFiles:
    """Find the captures under `options.directory`. Errors are listed in the result, not raised.

    Args:
        options: Its `layout`, if set, replaces the naming conventions.
        dataset_type: One of `GENERIC_LAYOUTS`. None infers it, and then every image file must be explained.
        ignored_suffixes: The suffixes of files that the caller accounts for.
    """
    directory = options.directory
    listing = list_directory(directory)
    paths = tuple(listing.select_images())
    if options.layout:
        files = _match_declared_layout(directory, paths, options.layout, dataset_type)
    elif dataset_type:
        files = _group_as_type(directory, paths, dataset_type)
    elif options.resuming and options.scene_record:
        files = _group_as_recorded_type(directory, paths, options.scene_record)
    else:
        files = _guess_type(directory, paths)
        other_paths = [path for path in listing.select_other_images() if path.suffix.lower() not in ignored_suffixes]
        files.errors += _describe_unsupported_files(directory, paths, other_paths, files)
    files.errors[:0] = listing.errors
    return files


def require_files(options: DataOptions, dataset_type: str | None = None) -> DatasetFiles:
    """Like `discover_files`, but raise the first error. A resumed run reads only its own scenes, and ignores errors.

    Raises:
        DpobsError: If a file is not explained, or there are no captures.
    """
    files = discover_files(options, dataset_type)
    if files.errors and not options.resuming:
        other_count = len(files.errors) - 1
        suffix = f" (`dpobs check` lists {other_count} more problem(s))" if other_count else ""
        raise DpobsError(files.errors[0] + suffix)
    if files.ambiguity:
        raise DpobsError(files.ambiguity)
    if not files.captures:
        raise DpobsError(f"{options.directory}: contains no photos, pairs or known dataset layout; check the path")
    return files


def get_layout_type(layout: Layout) -> str:
    """Return the one of `GENERIC_LAYOUTS` that reads a declared layout."""
    if has_inputs(layout) and has_ground_truth(layout):
        return STORED_CAPTURES
    return CLEAN_PAIRS if "left" in layout or "clean_left" in layout else PHOTOS


def _match_declared_layout(
    directory: Path, paths: Sequence[Path], layout: Layout, dataset_type: str | None
) -> DatasetFiles:
    match = match_layout(directory, paths, layout)
    if has_inputs(layout):
        renames = {} if "left" in layout else {"image": "left"}
    elif "clean_left" in layout:
        renames = {"clean_left": "left", "clean_right": "right", "clean": "image"}
    else:
        renames = {"clean": "left"}
    captures = [
        CaptureFiles(capture.name, {renames.get(role, role): path for role, path in capture.paths.items()})
        for capture in match.captures
    ]
    files = DatasetFiles(dataset_type or get_layout_type(layout), captures, match.errors)
    if not captures and not match.errors:
        files.errors.append(
            f"{directory}: {format_layout(layout)} matches none of its {len(paths)} images "
            f"({summarize_items(paths[:1]) or 'check the path'}); correct the templates"
        )
    elif match.unmatched_paths:
        files.notes.append(f"data.layout leaves out {summarize_items(match.unmatched_paths)}")
    return files


@lru_cache(maxsize=2)  # type detection and each split group the same paths
def _group_files(directory: Path, paths: tuple[Path, ...], attach_targets: bool) -> Grouping:
    return group_files(directory, paths, attach_targets)


def _group_as_type(directory: Path, paths: tuple[Path, ...], dataset_type: str) -> DatasetFiles:
    if dataset_type == PHOTOS:
        return _list_photos(directory, paths)
    grouping = _group_files(directory, paths, dataset_type == STORED_CAPTURES)
    if dataset_type == STORED_CAPTURES:
        return _list_stored_captures(directory, grouping)
    unpaired_views = [single for single in grouping.singles if is_named_as_view(single.name)]
    errors = grouping.conflicts + [describe_unpaired_view(view) for view in unpaired_views]
    return DatasetFiles(CLEAN_PAIRS, grouping.pairs, errors)


def _group_as_recorded_type(directory: Path, paths: tuple[Path, ...], record: SceneRecord) -> DatasetFiles:
    """Select the type that finds the most scenes of a run. Each type identifies a scene by a different file."""

    def count_recorded_scenes(files: DatasetFiles) -> int:
        captures = files.captures
        if files.type == STORED_CAPTURES:
            captures = [capture for capture in captures if has_ground_truth(capture.paths)]
        return len(record.scenes & {compute_fingerprint(capture.name, get_scene_file(capture)) for capture in captures})

    candidates = [_group_as_type(directory, paths, name) for name in GENERIC_LAYOUTS]
    return max([files for files in candidates if files.captures] or candidates, key=count_recorded_scenes)


def _guess_type(directory: Path, paths: tuple[Path, ...]) -> DatasetFiles:
    grouping = _group_files(directory, paths, True)
    if any(has_ground_truth(capture.paths) for capture in grouping.pairs or grouping.singles):
        files = _list_stored_captures(directory, grouping)
        if grouping.has_ordered_targets:
            files.ambiguity = (
                f"{directory}: has DPDD's layout, whose source/ may be clean or obstructed; set data.type=CleanPairs "
                "to render obstructions over it, or data.type=StoredShots to use target/ as its ground truth"
            )
        return files
    if grouping.pairs:
        return _list_clean_pairs(directory, grouping)
    files = _list_photos(directory, paths)
    if not files.errors:
        files.errors += grouping.conflicts
    if not files.errors and (error := find_photo_ambiguity(directory, grouping.singles)):
        files.errors.append(error)
    return files


def _list_photos(directory: Path, paths: Sequence[Path]) -> DatasetFiles:
    paths_by_name: dict[str, Path] = {}
    errors = []
    for path in paths:
        name = get_relative_name(directory, path)
        if name in paths_by_name:
            layout = format_layout({"clean": f"{{name}}{path.suffix}"})
            errors.append(f"{paths_by_name[name]} and {path} have the same stem; remove one, or set {layout}")
        paths_by_name[name] = path
    return DatasetFiles(PHOTOS, [CaptureFiles(name, {"left": path}) for name, path in paths_by_name.items()], errors)


def _list_stored_captures(directory: Path, grouping: Grouping) -> DatasetFiles:
    if grouping.pairs:
        captures = grouping.pairs
        leftovers = grouping.singles
    else:
        captures = [single for single in grouping.singles if has_ground_truth(single.paths)]
        leftovers = [single for single in grouping.singles if not has_ground_truth(single.paths)]
    return DatasetFiles(STORED_CAPTURES, captures, _describe_leftovers(directory, grouping, captures, leftovers))


def _list_clean_pairs(directory: Path, grouping: Grouping) -> DatasetFiles:
    pairs = [pair for pair in grouping.pairs if not is_named_as_target(pair.name)]
    target_pairs = [pair for pair in grouping.pairs if is_named_as_target(pair.name)]
    if not pairs:  # all are in a directory such as clean/
        pairs, target_pairs = target_pairs, []
    errors = _describe_leftovers(directory, grouping, pairs, grouping.singles + target_pairs)
    files = DatasetFiles(CLEAN_PAIRS, pairs, errors)
    for pair in pairs:
        if {"mask", "mask_left"} & pair.paths.keys() or _OBSTRUCTED_WORDS.intersection(split_words(pair.name)):
            files.ambiguity = (
                f"{pair.left}: its name or its mask marks it as obstructed, but it has no ground truth; add one, "
                "restore it with `dpobs restore`, or set data.type=CleanPairs if it is clean"
            )
            break
    return files


def _describe_leftovers(
    directory: Path, grouping: Grouping, captures: Sequence[CaptureFiles], leftovers: Iterable[CaptureFiles]
) -> list[str]:
    """Return the messages for the conflicts of `grouping`, and for `leftovers`, which belong to none of `captures`."""
    errors = []
    unexplained_paths: list[Path] = []
    for leftover in leftovers:
        if not leftover.right and grouping.pairs and is_named_as_view(leftover.name):
            errors.append(describe_unpaired_view(leftover))
        else:
            unexplained_paths += leftover.paths.values()
    if not captures:
        return grouping.conflicts + errors
    if unexplained_paths:
        errors.append(
            f"{directory}: the layout that its file names suggest does not explain {summarize_items(unexplained_paths)}"
            f"; declare one, such as {suggest_layout(directory, captures[0], unexplained_paths)}"
        )
    return [f"{conflict}, or set {suggest_layout(directory, captures[0])}" for conflict in grouping.conflicts] + errors


def _describe_unsupported_files(
    directory: Path, image_paths: Sequence[Path], other_paths: Sequence[Path], files: DatasetFiles
) -> list[str]:
    """Report the images in `other_paths` that have no readable copy, as a raw file beside its JPEG has."""
    if not other_paths:
        return []
    stems = {path.with_suffix("") for path in image_paths}
    unsupported_paths = [path for path in other_paths if path.with_suffix("") not in stems]
    if not unsupported_paths:
        return []
    message = f"{directory}: a dataset cannot use the format of {summarize_items(unsupported_paths)}; convert to PNG"
    if not files.captures:
        return [message]
    layout = suggest_layout(directory, files.captures[0])
    if files.type == PHOTOS:
        layout = format_layout({"clean": f"{{name}}{files.captures[0].left.suffix}"})
    return [f"{message}, or set {layout}"]
