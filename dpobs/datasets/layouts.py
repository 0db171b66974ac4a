"""Detection of the dataset type from the directory layout, for every command that reads a dataset."""

from pathlib import Path

from dpobs import plugins
from dpobs.datasets.base import DataOptions, SampleSet
from dpobs.datasets.discovery import get_layout_type, require_files
from dpobs.errors import DpobsError
from dpobs.registry import DATASETS


def detect_layout(options: DataOptions) -> str | None:
    """Return the type in `DATASETS` that `options` declares, or else the first that recognizes its directory.

    Plugins' types are included. None means that `discover_files` must infer the type from the file names.

    Raises:
        DpobsError: If the directory does not exist.
    """
    if options.root is None:
        return options.type or "EmbeddedScenes"
    directory = options.directory
    _require_directory(directory)
    if options.type:
        return options.type
    if options.layout:
        return get_layout_type(options.layout)
    plugins.load_installed_plugins()
    # A plugin's type without `recognises` is rejected only by a config that names it.
    names = [name for name, component in DATASETS.get_components().items() if hasattr(component, "recognises")]
    return next((name for name in names if DATASETS.get(name).recognises(directory)), None)


def open_dataset(options: DataOptions, split: str) -> SampleSet:
    """Build one split of a dataset.

    Args:
        options: The data options. Without `type` or `layout`, the type is detected from `options.root`.
        split: "train", "val" or "test".

    Raises:
        DpobsError: If the directory does not exist, has no known layout, or is invalid for its type.
    """
    return DATASETS.get(detect_layout(options) or require_files(options).type)(options, split)


def _require_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise DpobsError(f"{directory}: no such directory")
