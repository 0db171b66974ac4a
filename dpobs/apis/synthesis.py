"""Render the samples of a config to disk, as a dataset or as a contact sheet."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dpobs.assembly.components import build_dataset, data_options
from dpobs.datasets.synthesized import split_sample_count, write_synthesized_set
from dpobs.errors import DpobsError
from dpobs.io.images import DecodedImage, write_image
from dpobs.visualization.figures import draw_contact_sheet

_MAX_PREVIEW_SAMPLES = 100


def synthesize_dataset(
    config: Mapping[str, Any],
    output_directory: str | Path,
    count: int,
    *,
    split: str | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[str, str]:
    """Write a fixed dataset of rendered samples, with ground truth and masks, that `data.root` can point to.

    Args:
        config: A config returned by `load_config`.
        output_directory: A new or empty directory.
        count: The total number of samples.
        split: "train", "val" or "test". None divides `count` among the three in the ratio 80:10:10.
        on_progress: Called with (completed count, total count) after each sample.

    Returns:
        A one-line description of each split that was written.

    Raises:
        DpobsError: If `output_directory` is not empty, or the config's data is already obstructed.
    """
    counts = {split: count} if split else split_sample_count(count)
    return write_synthesized_set(Path(output_directory), data_options(config), counts, on_progress)


def preview_dataset(config: Mapping[str, Any], output_path: str | Path, count: int, *, split: str = "train") -> None:
    """Write a contact sheet of samples that are evenly spaced over a split.

    Args:
        config: A config returned by `load_config`.
        output_path: The image file to write.
        count: The number of samples, from 1 to 100. A smaller split is shown in full.
        split: "train", "val" or "test".

    Raises:
        DpobsError: If `count` is out of range.
    """
    if not 1 <= count <= _MAX_PREVIEW_SAMPLES:
        raise DpobsError(f"count={count} is out of range for a preview; use 1 to {_MAX_PREVIEW_SAMPLES} samples")
    dataset = build_dataset(config, split)
    count = min(count, len(dataset))
    samples = [dataset[index * len(dataset) // count] for index in range(count)]
    write_image(Path(output_path), DecodedImage(draw_contact_sheet(samples)))
