"""`index.json`, which lists the metadata and hash of each weights file in a directory such as `checkpoints/`."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from dpobs.errors import DpobsError
from dpobs.utils.validation import validate_format_version

FORMAT_VERSION = 1
INDEX_FILENAME = "index.json"
MODEL_NAME_PATTERN = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)

IndexEntry = dict[str, Any]


def get_shipped_directory() -> Path:
    """Return the directory of the weights and the index that are installed with dpobs."""
    return Path(str(files("dpobs.checkpoints")))


def load_shipped_index() -> dict[str, Any]:
    """Load the index of the model zoo; see `parse_index`."""
    path = get_shipped_directory() / INDEX_FILENAME
    return parse_index(path.read_bytes(), path)


def parse_index(content: bytes, source: object) -> dict[str, Any]:
    """Parse and validate an index.

    Args:
        content: The JSON document.
        source: Its origin, for error messages.

    Returns:
        The index. Its `models` maps each name to an entry with either `sha256` and the size in `bytes`, or the `url`
        of an upstream checkpoint that is converted after download.

    Raises:
        DpobsError: If the index is malformed or has a newer format version.
    """
    try:
        index = json.loads(content)
        validate_format_version(source, index["format_version"], FORMAT_VERSION)
        for name, entry in index["models"].items():
            if "url" in entry:
                continue
            has_valid_size = isinstance(entry["bytes"], int) and entry["bytes"] > 0
            if not (re.fullmatch("[0-9a-f]{64}", entry["sha256"]) and has_valid_size):
                raise ValueError(f"invalid sha256 or bytes for {name}")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = (
            error.reason if isinstance(error, UnicodeDecodeError) else repr(error)
        )  # its repr holds all of `content`
        raise DpobsError(f"{source}: is not an index written by `dpobs zoo publish` ({cause})") from None
    return index
