"""The per-sample files of an evaluation: their directory, their names, and the CSV table of their metrics."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dpobs.errors import DpobsError
from dpobs.io.atomic import write_atomically
from dpobs.io.csv_table import format_csv

_UNPORTABLE_CHARACTERS = re.compile(r'[<>:"\\|?*\x00-\x1f]')
_MAX_COMPONENT_BYTES = 200  # leaves room for a counter and a suffix within the usual limit of 255
_CSV_HEADER_PREFIX = b"index,scene,name,"


def make_sample_names(scenes: Sequence[str]) -> list[str]:
    """Return a unique relative path without a suffix for each sample, even on a case-insensitive file system.

    It is the scene name, followed by "_0", "_1" and so on if several samples share it.

    Args:
        scenes: The scene name of each sample. It may come from a dataset's index file, so it is not trusted as a path.
    """
    stems = ["/".join(map(_sanitize_component, scene.strip("/").split("/"))) for scene in scenes]
    stem_counts = Counter(stem.casefold() for stem in stems)
    next_counters: Counter[str] = Counter()
    names = []
    for stem in stems:
        key = stem.casefold()
        name = stem
        if stem_counts[key] > 1:
            while f"{key}_{next_counters[key]}" in stem_counts:  # another scene has this name
                next_counters[key] += 1
            name = f"{stem}_{next_counters[key]}"
            next_counters[key] += 1
        names.append(name)
    return names


def validate_outside_data(output_directory: Path, data_root: str | Path | None) -> None:
    """Raise `DpobsError` if `output_directory` is inside the dataset at `data_root`. None means embedded scenes."""
    if data_root and output_directory.resolve().is_relative_to(Path(data_root).expanduser().resolve()):
        raise DpobsError(
            f"{output_directory}: is inside the data directory {data_root}, where its images would be read as "
            "scenes; choose another output directory"
        )


def validate_sample_csv_path(path: Path) -> None:
    """Raise `DpobsError` if `path` exists, but is not a file that `write_sample_csv` wrote."""
    if not path.exists():
        return
    with path.open("rb") as file:
        if file.read(len(_CSV_HEADER_PREFIX)) != _CSV_HEADER_PREFIX:
            raise DpobsError(f"{path}: is not a table of per-sample metrics, and would be overwritten; change --out")


def write_sample_csv(path: Path, samples: Sequence[Mapping[str, Any]]) -> None:
    """Write one line per item of `EvaluationResult.samples`, with unrounded metrics and those of the input baseline."""
    names = make_sample_names([sample["scene"] for sample in samples])
    records = []
    for index, (sample, name) in enumerate(zip(samples, names, strict=True)):
        labels = {key: value for key, value in sample.items() if key not in ("metrics", "input")}
        baseline = {f"input/{metric}": value for metric, value in sample["input"].items()}
        records.append({"index": index, "scene": sample["scene"], "name": name} | labels | sample["metrics"] | baseline)
    write_atomically(path, format_csv(records).encode(errors="replace"))


def _sanitize_component(component: str) -> str:
    truncated = component.encode(errors="replace")[:_MAX_COMPONENT_BYTES].decode(errors="ignore")
    return _UNPORTABLE_CHARACTERS.sub("_", truncated) if truncated.strip(". ") else "_"
