"""Listing the image files of a directory tree."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from dpobs.errors import DpobsError
from dpobs.io.images import IMAGE_SUFFIXES

# Files with these suffixes are images, so a caller that cannot read them must report them.
_OTHER_IMAGE_SUFFIXES = (
    *(".avif", ".exr", ".gif", ".hdr", ".heic", ".heif", ".jfif", ".jp2", ".jxl", ".pfm", ".pnm", ".psd", ".tga"),
    *(".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".raf", ".rw2"),
)
_SYSTEM_DIRECTORY_NAMES = ("lost+found", "System Volume Information", "$RECYCLE.BIN", "__MACOSX", "@eaDir")
_MAX_NAMED_ITEMS = 3


class Listing(NamedTuple):
    """The content of a directory tree, without hidden files and directories.

    Attributes:
        paths: The sorted paths of all files.
        errors: A message for every subdirectory that cannot be read.
    """

    paths: list[Path]
    errors: list[str]

    def select_images(self, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
        """Return the paths that have one of the lowercase `suffixes`."""
        return [path for path in self.paths if path.suffix.lower() in suffixes]

    def select_other_images(self) -> list[Path]:
        """Return the paths of images whose suffix is not in `IMAGE_SUFFIXES`, including raw files."""
        return self.select_images(set(_OTHER_IMAGE_SUFFIXES).difference(IMAGE_SUFFIXES))


def list_directory(directory: Path) -> Listing:
    """List `directory` recursively. Symbolic links are followed unless they form a cycle."""
    listing = Listing([], [])
    if directory.is_dir():
        _list_subdirectory(directory, (), listing)
    return listing


def find_images(directory: Path, suffixes: Collection[str] = IMAGE_SUFFIXES) -> list[Path]:
    """Return the sorted paths under `directory` that have one of the lowercase `suffixes`.

    Raises:
        DpobsError: If a subdirectory cannot be read.
    """
    listing = list_directory(directory)
    if listing.errors:
        raise DpobsError(listing.errors[0])
    return listing.select_images(suffixes)


def summarize_items(items: Iterable[object]) -> str:
    """Join the first few `items` for a one-line message, and count the rest."""
    names = [str(item) for item in items]
    summary = ", ".join(names[:_MAX_NAMED_ITEMS])
    if len(names) > _MAX_NAMED_ITEMS:
        return f"{summary} and {len(names) - _MAX_NAMED_ITEMS} more"
    return summary


def _list_subdirectory(directory: Path, resolved_ancestors: tuple[Path, ...], listing: Listing) -> None:
    resolved = directory.resolve()
    if any(ancestor.is_relative_to(resolved) for ancestor in resolved_ancestors):
        return
    try:
        with os.scandir(directory) as iterator:
            entries = sorted(iterator, key=lambda entry: entry.name)
    except OSError as error:
        listing.errors.append(f"{directory}: cannot be listed ({error.strerror}); make it readable or move it away")
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_DIRECTORY_NAMES:
            continue
        path = directory / entry.name
        if entry.is_symlink() and not path.suffix and not path.exists():
            listing.errors.append(f"{path}: is a broken symbolic link; restore its target or remove it")
        elif path.is_dir() if entry.is_symlink() else entry.is_dir():
            _list_subdirectory(path, (*resolved_ancestors, resolved), listing)
        else:
            listing.paths.append(path)
