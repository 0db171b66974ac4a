"""Checking every file of a dataset before it is used, from the headers where possible."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from dpobs.datasets.base import SampleSet
from dpobs.datasets.rendered import RenderedSet
from dpobs.datasets.scene_record import cache_by_file
from dpobs.datasets.stored import StoredSet
from dpobs.errors import DpobsError
from dpobs.io.images import IMAGE_SUFFIXES, check_header
from dpobs.io.listing import summarize_items
from dpobs.io.pairing import CaptureFiles
from dpobs.structures import Size
from dpobs.utils.image_ops import compute_working_size
from dpobs.utils.progress import show_progress_bar


def verify_files(dataset: SampleSet, crops: Sequence[Size] = ()) -> None:
    """Check the header and the completeness of every file, with a progress bar.

    Args:
        dataset: The split to check.
        crops: The training crops, which every stored sample must contain at the working scale.

    Raises:
        DpobsError: If any file is invalid. The message has the first few causes.
    """
    captures = _list_capture_files(dataset)
    errors = []
    with show_progress_bar(f"checking {dataset.split} files") as on_progress:
        for index, files in enumerate(captures):
            try:
                sizes = {role: _read_size(path) for role, path in files.items() if _is_image(path)}
                _verify_sizes(dataset, index, sizes, crops)
            except DpobsError as error:
                errors.append(str(error))
            on_progress(index + 1, len(captures))
    if errors:
        raise DpobsError(summarize_items(errors))


def _list_capture_files(dataset: SampleSet) -> list[Mapping[str, Path]]:
    if isinstance(dataset, StoredSet):
        return [capture.paths for capture in dataset.captures]
    if isinstance(dataset, RenderedSet):
        sources = dataset.scene_sources.values()
        if all(isinstance(source, CaptureFiles) for source in sources):
            return [source.paths for source in sources]
    return [{"image": path} for _, path in dataset.list_scene_files() if path]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES  # a plugin's dataset may read other formats


@cache_by_file
def _read_size(path: Path) -> Size:
    return Size(*check_header(path))


def _verify_sizes(dataset: SampleSet, index: int, sizes: Mapping[str, Size], crops: Sequence[Size]) -> None:
    """Read a capture whose header sizes are suspect. Orientation tags and doubled rows may still make it valid."""
    if "left" not in sizes:
        return
    has_size_mismatch = any(size != sizes.get(_get_reference_role(role), sizes["left"]) for role, size in sizes.items())
    if isinstance(dataset, RenderedSet):
        if has_size_mismatch:
            dataset.read_scene(dataset.scene_sources[dataset.scene_names[index]])
        return
    height, width = compute_working_size(sizes["left"][::-1], dataset.options.frame_width)
    usable_height = min(width, height)  # a portrait capture may be transposed
    suspect_crops: list[Size | None] = [crop for crop in crops if crop.width > width or crop.height > usable_height]
    for crop in suspect_crops or ([None] if has_size_mismatch else []):
        dataset.draw(index, np.random.default_rng(0), crop)


def _get_reference_role(role: str) -> str:
    """Return the role of the file whose size a file of `role` must have."""
    return "image" if role in ("image", "clean", "mask") else "left"
