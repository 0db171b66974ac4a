"""Content hashes of scenes, and the record of them that weights store."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self

from dpobs.errors import DpobsError
from dpobs.io.splits import NoSuchSplitError, get_declared_split, parse_split_name, select_v1_split_scenes

_FINGERPRINT_BYTES = 2**17


@dataclass(frozen=True)
class SceneRecord:
    """The fingerprints of the scenes that weights were trained and validated on.

    Attributes:
        scenes: The training and the validation scenes.
        val_scenes: The validation scenes. None if the run was split by `select_v1_split_scenes`.
    """

    scenes: frozenset[str]
    val_scenes: frozenset[str] | None = None

    @classmethod
    def from_recipe(cls, recipe: Mapping[str, Any]) -> Self:
        """Read the record in the recipe of a weights file. It is empty for imported weights."""
        val_scenes = recipe.get("val_scenes")
        return cls(frozenset(recipe.get("scenes", ())), None if val_scenes is None else frozenset(val_scenes))

    def to_recipe(self) -> dict[str, list[str]]:
        """Return the recipe entries that `from_recipe` reads."""
        if self.val_scenes is None:
            return {"scenes": sorted(self.scenes)}
        return {"scenes": sorted(self.scenes), "val_scenes": sorted(self.val_scenes)}

    def select_run_scenes[T](
        self, scenes: Mapping[str, T], split: str, directory: Path, get_fingerprint: Callable[[str], str]
    ) -> dict[str, T]:
        """Return the items of `scenes` that the run used for `split`, which is "train" or "val".

        Raises:
            DpobsError: If `scenes` has none of them.
        """
        if self.val_scenes is None:
            scenes = select_v1_split_scenes(scenes, split, directory)
            fingerprints = self.scenes
        else:
            fingerprints = self.val_scenes if split == "val" else self.scenes - self.val_scenes
        selected = {name: scene for name, scene in scenes.items() if get_fingerprint(name) in fingerprints}
        if not selected:
            raise DpobsError(
                f"{directory}: cannot resume, because its {split} split has other scenes; pass the original --data"
            )
        return selected

    def select_v1_held_out_scenes[T](
        self, scenes: Mapping[str, T], split: str, directory: Path, get_fingerprint: Callable[[str], str]
    ) -> dict[str, T] | None:
        """Return the scenes that a run with the version 1 rules held out of `scenes` by hash, or None if it did not."""
        if self.val_scenes is not None or not self.scenes:
            return None
        declared_splits = {parse_split_name(directory.resolve().name), *map(get_declared_split, scenes)} - {None}
        is_held_out_by_hash = not declared_splits or (split == "val" and "val" not in declared_splits)
        if not is_held_out_by_hash or self.scenes.isdisjoint(map(get_fingerprint, scenes)):
            return None
        try:
            return select_v1_split_scenes(scenes, split, directory)
        except NoSuchSplitError:
            return None


def get_inherited_scenes(recipe: Mapping[str, Any]) -> frozenset[str]:
    """Return the fingerprints of the scenes that a run's `load_from` weights, and their own sources, had seen."""
    return frozenset(recipe.get("inherited_scenes", ()))


def cache_by_file[T](function: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache the result of `function` until the file changes. Each split of a dataset examines the same files."""

    @cache
    def call_cached(path: Path, *version: int) -> T:
        return function(path)

    @wraps(function)
    def call(path: Path) -> T:
        try:
            status = path.stat()
            return call_cached(path, status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError as error:
            raise DpobsError(f"{path}: cannot be read ({error.strerror}); restore it or remove it") from None

    return call


def compute_fingerprint(scene_name: str, path: Path | None) -> str:
    """Hash the file at `path`, or `scene_name` if there is none. Weights store the result, so it must not change."""
    return _hash_bytes(os.fsencode(scene_name)) if path is None else _hash_file(path)


@cache_by_file
def _hash_file(path: Path) -> str:
    # The size and the middle bytes identify a file without reading the entire dataset.
    with path.open("rb") as file:
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(0, file_size // 2 - _FINGERPRINT_BYTES // 2))
        return _hash_bytes(file_size.to_bytes(8) + file.read(_FINGERPRINT_BYTES))


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
