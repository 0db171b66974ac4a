"""Atomic file writes and file hashes."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from dpobs.errors import DpobsError

_MAX_PARTIAL_PREFIX_LENGTH = 40  # keeps the temporary name within the file system's length limit


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`, creating parent directories. An interrupted write leaves the old file intact.

    Raises:
        DpobsError: If the operating system reports an error.
    """
    partial_path = path.with_name(f".{path.name[:_MAX_PARTIAL_PREFIX_LENGTH]}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
    except OSError as error:
        raise DpobsError(f"{path}: cannot be written ({error.strerror})") from None


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_atomically(path, json.dumps(content, indent=2).encode() + b"\n")


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files of killed writers. No other process may be writing to `directory`."""
    for path in directory.glob(".*.partial"):
        path.unlink()


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`.

    Raises:
        DpobsError: If the file cannot be read.
    """
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise DpobsError(f"{path}: {error.strerror}") from None
