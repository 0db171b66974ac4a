"""Check a dataset before training on it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dpobs.assembly.components import data_options
from dpobs.assembly.config import load_config, merge_options
from dpobs.datasets.base import ENCODING_KEYS
from dpobs.datasets.capture_check import CheckReport
from dpobs.datasets.check import check_dataset
from dpobs.structures import Size


def check_directory(
    directory: str | Path,
    decode_options: Mapping[str, Any] | None = None,
    on_progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
    *,
    config: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
) -> CheckReport:
    """Read and validate every capture under `directory`, with the layout and the splits that training would use.

    Args:
        directory: A dataset, or a directory of pairs, photos or raw files.
        decode_options: Keyword arguments of `read_capture`. They override `data.encoding`.
        on_progress: Called with the completed and the total count after each capture.
        config: A config file or a shipped config's name, for its `data` section and its training crops.
        options: Dotted config overrides, such as `{"data.layout.clean": "gt/{name}.png"}`. They need no `config`.

    Raises:
        DpobsError: If `directory` does not exist or contains no images. Other errors are listed in the report.
    """
    if config is None:
        loaded = merge_options({"data": {}, "synthesis": {}, "stages": {}}, options or {}, directory)
        crops = []
    else:
        loaded = load_config(config, options, directory)
        crops = [Size.from_config("crop", stage.get("crop")) for stage in loaded["stages"].values() if stage]
    flags = {key: value for key, value in (decode_options or {}).items() if value is not None}
    stated_encoding = {key: flags.pop(key) for key in ENCODING_KEYS if key in flags}
    dataset_options = data_options(loaded)
    dataset_options = replace(dataset_options, encoding={**dataset_options.encoding, **stated_encoding})
    return check_dataset(dataset_options, flags, crops, on_progress)
