"""Resolution of a model name to a weights file: in the package, the cache, a checkout, and then the mirror."""

import hashlib
import os
import tempfile
import zipfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path

from dpobs.errors import DpobsError
from dpobs.io.atomic import compute_sha256, write_atomically
from dpobs.utils.validation import create_unknown_name_error
from dpobs.zoo.download import MAX_FILE_BYTES, download_url, read_from_mirror
from dpobs.zoo.index import (
    INDEX_FILENAME,
    MODEL_NAME_PATTERN,
    IndexEntry,
    get_shipped_directory,
    load_shipped_index,
    parse_index,
)

DEFAULT_MODEL = "unveil"

_MIRROR_VARIABLE = "DPOBS_ZOO_URL"
_MAX_INDEX_BYTES = 2**24


def find_weights(model: str | Path | None) -> Path:
    """Return the path of a model's weights, downloading them if necessary.

    Args:
        model: A zoo name, a path, or None for `DEFAULT_MODEL`. A zoo name takes precedence over a file of that name.

    Raises:
        DpobsError: If a name cannot be resolved; see `fetch_weights`. A path is not checked.
    """
    model = model or DEFAULT_MODEL
    if isinstance(model, Path) or not MODEL_NAME_PATTERN.fullmatch(model):
        return Path(model)
    if model not in load_shipped_index()["models"] and Path(model).is_file():
        return Path(model)
    return fetch_weights(model)


def fetch_weights(name: str) -> Path:
    """Return the path of a zoo model's weights, downloading them to the cache if necessary.

    Args:
        name: A name in the shipped index, or else in the index of the mirror that `DPOBS_ZOO_URL` names.

    Raises:
        DpobsError: If `name` is unknown, no source has the file, or the download or its hash check fails.
    """
    mirror = os.environ.get(_MIRROR_VARIABLE)
    entry = _find_entry(name, mirror)
    if path := find_local_weights(name, entry):
        return path
    if "url" in entry:
        return _fetch_to_cache(name, entry, _convert_upstream_checkpoint)
    if not mirror:
        raise DpobsError(
            f"{name}: is not installed, and dpobs has no public host; set {_MIRROR_VARIABLE} to the repository's "
            f"checkpoints directory or a mirror of it, or train it with `dpobs train {entry.get('config', name)}`"
        )
    return _fetch_to_cache(name, entry, _copy_from_mirror)


def find_local_weights(name: str, entry: IndexEntry) -> Path | None:
    """Return the path of a model's weights, or None if they need a download.

    Args:
        name: The model's name.
        entry: Its index entry. A copy outside the package must match the entry's `sha256`, if it has one.
    """
    filename = f"{name}.safetensors"
    shipped_path = get_shipped_directory() / filename
    if shipped_path.is_file():
        return shipped_path
    cache_path = _get_cache_path(name, entry)
    if "url" in entry:
        return cache_path if cache_path.is_file() else None
    checkout_paths = [directory / "checkpoints" / filename for directory in (Path.cwd(), *Path.cwd().parents)]
    for path in (cache_path, *checkout_paths):
        if os.access(path, os.R_OK) and compute_sha256(path) == entry["sha256"]:
            return path
    return None


def _find_entry(name: str, mirror: str | None) -> IndexEntry:
    entries = load_shipped_index()["models"]
    if name not in entries and mirror:
        try:
            content = read_from_mirror(mirror, INDEX_FILENAME, _MAX_INDEX_BYTES)
            mirror_index = parse_index(content, f"the {INDEX_FILENAME} of {_MIRROR_VARIABLE}")
        except DpobsError as error:
            raise DpobsError(f"{create_unknown_name_error('model', name, entries)} ({error})") from None
        # A mirror is untrusted: its entries may not name URLs, or paths outside the cache.
        for mirror_name, entry in mirror_index["models"].items():
            if MODEL_NAME_PATTERN.fullmatch(mirror_name) and "url" not in entry:
                entries[mirror_name] = entry
    if name not in entries:
        raise create_unknown_name_error("model", name, entries)
    return entries[name]


def _get_cache_path(name: str, entry: IndexEntry) -> Path:
    import platformdirs

    directory = Path(os.environ.get("DPOBS_CACHE") or platformdirs.user_cache_dir("dpobs")).expanduser()
    digest = entry.get("sha256") or entry.get("blob_id") or "unpinned"
    return directory / f"{name}-{digest[:12]}.safetensors"


def _fetch_to_cache(name: str, entry: IndexEntry, fetch: Callable[[str, IndexEntry, Path], None]) -> Path:
    """Call `fetch(name, entry, cache_path)` under a file lock, so that concurrent processes download only once."""
    from filelock import FileLock

    path = _get_cache_path(name, entry)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not find_local_weights(name, entry):
                fetch(name, entry, path)
    except OSError as error:
        raise DpobsError(
            f"{path.parent}: cannot be written ({error.strerror}); set DPOBS_CACHE to a writable directory"
        ) from None
    return path


def _copy_from_mirror(name: str, entry: IndexEntry, output: Path) -> None:
    max_bytes = min(entry["bytes"], MAX_FILE_BYTES)
    try:
        content = read_from_mirror(os.environ[_MIRROR_VARIABLE], f"{name}.safetensors", max_bytes)
        if hashlib.sha256(content).hexdigest() != entry["sha256"]:
            raise DpobsError("the SHA-256 of the mirror's file does not match the index")
    except DpobsError as error:
        remedy = f"retry, or set {_MIRROR_VARIABLE} to another copy of checkpoints/"
        raise DpobsError(f"{name}: {error}; {remedy}") from None
    write_atomically(output, content)


def _convert_upstream_checkpoint(name: str, entry: IndexEntry, output: Path) -> None:
    """Download the checkpoint at `entry["url"]`, verify its git blob ID if the entry has one, and convert it."""
    from dpobs.zoo.converters.convert import import_checkpoint

    url = entry["url"]
    try:
        content = download_url(url)
        if "blob_id" in entry and _compute_git_blob_id(content) != entry["blob_id"]:
            raise DpobsError(f"{url}: its git blob ID does not match the index")
        if url.endswith(".zip"):
            content = _extract_checkpoint(content)
        with tempfile.TemporaryDirectory() as directory:
            checkpoint_path = Path(directory, name)
            checkpoint_path.write_bytes(content)
            import_checkpoint(entry["architecture"], checkpoint_path, output)
    except DpobsError as error:
        command = f"dpobs zoo import {entry['architecture']} FILE -o OUT.safetensors"
        raise DpobsError(f"{name}: {error}; retry, or download it manually and run `{command}`") from None


def _compute_git_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _extract_checkpoint(content: bytes) -> bytes:
    """Return the only non-hidden .ckpt file in the zip archive `content`."""
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            (member,) = (info for info in archive.infolist() if Path(info.filename).match("[!.]*.ckpt"))
            if member.file_size > MAX_FILE_BYTES:
                raise DpobsError(f"{member.filename} in the archive exceeds {MAX_FILE_BYTES:,} bytes")
            return archive.read(member)
    except zipfile.BadZipFile, ValueError:
        raise DpobsError("the download is not a zip archive with exactly one .ckpt file") from None
