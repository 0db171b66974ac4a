"""The records in an output directory's `.dpobs/`, which make restoring incremental and protect the user's files.

There is one JSON file for every capture. Paths are relative to the output directory, so that it can be moved.

- `key`: a hash of the inputs and settings that produced the outputs.
- `results`: the SHA-256 of every current output file.
- `written`: for every file that dpobs has written, the SHA-256 values that it may overwrite.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dpobs.errors import DpobsError
from dpobs.io.atomic import compute_sha256, write_atomically, write_json

_RECORD_DIRECTORY_NAME = ".dpobs"
_RECORD_NAME_LENGTH = 24


def hash_json(value: object) -> str:
    """Return the hexadecimal SHA-256 digest of `value` serialized as JSON."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class OutputRecords:
    """Tracks the files that dpobs has written for `output_directory`. A damaged record counts as missing."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        self._record_directory = output_directory / _RECORD_DIRECTORY_NAME

    def find_written_files(self) -> set[Path]:
        """Return the resolved path of every file that was written for any capture."""
        return {
            (self.output_directory / relative_path).resolve()
            for record_path in self._record_directory.glob("*.json")
            for relative_path in _read_record(record_path).get("written", ())
        }

    def is_up_to_date(self, capture_name: str, key: str) -> bool:
        """Return whether the outputs of a capture were produced under `key` and are unchanged since."""
        record = _read_record(self._get_record_path(capture_name))
        if record.get("key") != key:
            return False
        digests = {self.output_directory / name: digest for name, digest in record.get("results", {}).items()}
        return all(path.is_file() and compute_sha256(path) == digest for path, digest in digests.items())

    def write_outputs(self, capture_name: str, key: str, contents: Mapping[Path, bytes]) -> None:
        """Write and record the output files of a capture.

        Args:
            capture_name: Identifies the record.
            key: A hash of the inputs and settings, for `is_up_to_date`.
            contents: The bytes of every output file.

        Raises:
            DpobsError: If a file cannot be written, or exists with content that dpobs did not write.
        """
        record_path = self._get_record_path(capture_name)
        written = _read_record(record_path).get("written", {})
        results = {}
        for path, content in contents.items():
            name = self.to_relative_path(path)
            results[name] = hashlib.sha256(content).hexdigest()
            if not path.exists():
                written[name] = [results[name]]
                continue
            existing_digest = compute_sha256(path)
            if existing_digest not in written.get(name, ()):
                raise DpobsError(
                    f"{path}: exists, and dpobs did not write it or it has changed since; "
                    "move it, or choose another output directory"
                )
            written[name] = [existing_digest, results[name]]
        # The record comes first and lists both digests, because a kill may leave the old output or the new one.
        write_json(record_path, {"key": key, "results": results, "written": written})
        for path, content in contents.items():
            write_atomically(path, content)

    def to_relative_path(self, path: Path) -> str:
        """Return `path` relative to the output directory, as records store it."""
        return os.path.relpath(path.resolve(), self.output_directory.resolve())

    def _get_record_path(self, capture_name: str) -> Path:
        return self._record_directory / f"{hash_json(capture_name)[:_RECORD_NAME_LENGTH]}.json"


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        return {}
