"""Finding the captures in a directory that a model can restore, and accounting for every other image in it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from dpobs.inference.output_records import OutputRecords
from dpobs.io.canon import RAW_SUFFIXES, is_raw
from dpobs.io.listing import list_directory
from dpobs.io.pairing import (
    CaptureFiles,
    contains_two_views,
    describe_unpaired_view,
    get_relative_name,
    group_files,
    is_named_as_target,
    is_named_as_view,
)


@dataclass
class DirectoryInputs:
    """The result of `find_inputs`.

    Attributes:
        captures: The captures to restore, with the roles that the model reads.
        errors: A message for every view, capture or subdirectory that cannot be used.
        ignored: The reason for every other image that belongs to no capture, by path.
        earlier_result_count: The number of images that dpobs wrote.
    """

    captures: list[CaptureFiles] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    ignored: dict[Path, str] = field(default_factory=dict)
    earlier_result_count: int = 0


def find_inputs(directory: Path, output_directory: Path, model_inputs: Collection[str]) -> DirectoryInputs:
    """Find the captures under `directory`. Ground truths, masks and earlier results never become captures.

    A raw file or a two-page TIFF is a capture with only the role "left". So is every image, if the model reads a
    single image and the directory has neither pairs nor raw files.

    Args:
        directory: The root of the search.
        output_directory: The output directory of this run, whose records also identify earlier results.
        model_inputs: The names of the model's inputs.
    """
    listing = list_directory(directory)
    # A DNG file may hold one view. Other raw files are not grouped, since a JPEG of the same stem is no conflict.
    raw_paths = [path for path in listing.select_images(RAW_SUFFIXES) if not _is_view_file(directory, path)]
    all_image_paths = sorted({*listing.select_images(), *listing.select_images(RAW_SUFFIXES)}.difference(raw_paths))
    image_directories = {path.parent for path in all_image_paths}
    written_paths = _find_written_files({directory.resolve(), output_directory, *image_directories})
    image_paths = [path for path in all_image_paths if path.resolve() not in written_paths]
    grouping = group_files(directory, image_paths)
    inputs = DirectoryInputs(errors=listing.errors + grouping.conflicts)
    inputs.earlier_result_count = len(all_image_paths) - len(image_paths)

    takes_singles = "left" not in model_inputs and not grouping.pairs and not raw_paths
    captures = []
    for capture in grouping.pairs + grouping.singles:
        is_view = is_named_as_view(capture.name)
        if is_named_as_target(capture.name):
            inputs.ignored |= dict.fromkeys(capture.paths.values(), "is named as a ground truth or a mask")
        elif capture.right or takes_singles or (not is_view and contains_two_views(capture.left)):
            files = {role: path for role, path in capture.paths.items() if role in ("left", "right", *model_inputs)}
            captures.append(CaptureFiles(capture.name, files))
        elif is_view:
            inputs.errors.append(describe_unpaired_view(capture))
        else:
            inputs.ignored |= dict.fromkeys(capture.paths.values(), "belongs to no pair of views")
    captures += [CaptureFiles(get_relative_name(directory, path), {"left": path}) for path in raw_paths]

    for path in listing.select_other_images():
        if path.suffix.lower() in RAW_SUFFIXES:
            continue
        if takes_singles or is_named_as_view(get_relative_name(directory, path)):
            inputs.errors.append(f"{path}: the format {path.suffix} is not supported; convert it to PNG or TIFF")
        else:
            inputs.ignored[path] = "has an unsupported format"

    captures_by_name: dict[str, CaptureFiles] = {}
    for capture in captures:
        existing = captures_by_name.setdefault(capture.name.casefold(), capture)
        if existing is not capture:
            inputs.errors.append(f"{capture.left}: would have the same output name as {existing.left}; rename one")
    inputs.captures = list(captures_by_name.values())
    return inputs


def _is_view_file(directory: Path, path: Path) -> bool:
    return not is_raw(path) and is_named_as_view(get_relative_name(directory, path))


def _find_written_files(directories: Collection[Path]) -> set[Path]:
    """Return the resolved outputs of every earlier run that wrote to one of `directories` or to an ancestor."""
    candidates = {ancestor for directory in directories for ancestor in (directory, *directory.parents)}
    return set().union(*(OutputRecords(directory).find_written_files() for directory in candidates))
