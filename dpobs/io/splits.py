"""Assigning scenes to the training, validation and test splits."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from dpobs.errors import DpobsError
from dpobs.io.roles import get_word_role, split_words

SPLITS = ("train", "val", "test")

_HELD_OUT_FRACTION = 0.1
_SPLIT_BY_V1_NAME = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SPLIT_BY_WORD = _SPLIT_BY_V1_NAME | {"trainval": "train", "eval": "val", "evaluation": "val"}
# Only these, role words, numbers and single letters may follow a split word, so that "train_station" is no split.
_QUALIFIERS = (
    *("set", "sets", "data", "dataset", "datasets", "split", "images", "img", "imgs", "photos", "pairs", "scenes"),
    *("real", "syn", "synthetic", "indoor", "outdoor", "hr", "lr", "dev", "all", "full", "small", "part", "patches"),
)


class NoSuchSplitError(DpobsError):
    """The dataset is valid but does not have the requested split."""


@lru_cache(maxsize=1024)
def parse_split_name(directory_name: str) -> str | None:
    """Return the split that a name such as "val", "train2017", "Test_set" or "DIV2K_valid_HR" declares, if any."""
    words = split_words(directory_name)
    for index, word in enumerate(words):
        split_word = next((word.removesuffix(suffix) for suffix in _QUALIFIERS if _is_compound(word, suffix)), word)
        if split_word in _SPLIT_BY_WORD:
            return _SPLIT_BY_WORD[split_word] if all(map(_is_qualifier, words[index + 1 :])) else None
    return None


def get_declared_split(scene: str, parse: Callable[[str], str | None] = parse_split_name) -> str | None:
    """Return the split that the innermost split directory in the POSIX path `scene` declares, if there is one."""
    return next(filter(None, map(parse, reversed(scene.split("/")[:-1]))), None)


def split_scenes_by_hash(scenes: Iterable[str], split: str, held_out: Sequence[str], source: object) -> set[str]:
    """Select the scenes of `split` by a hash of their keys, so that adding scenes does not reassign existing ones.

    Keys hash to [0, 1). The test split takes the lowest tenth of that range, the validation split the highest tenth,
    and training the rest. A held-out split that would be empty takes the scene nearest to its range, and only that
    scene may be reassigned later.

    Args:
        scenes: The keys of all scenes.
        split: The split to select, one of `SPLITS`.
        held_out: The splits to set aside from training, in order of priority.
        source: Identifies the dataset in error messages.

    Raises:
        NoSuchSplitError: If there are fewer scenes than splits.
    """
    hashes = {scene: _hash_to_unit_interval(scene) for scene in scenes}
    if len(hashes) <= len(held_out):
        raise NoSuchSplitError(
            f"{source}: too few distinct scenes ({len(hashes)}) to hold some out for "
            f"{' and '.join(held_out) or split}; add scenes, or sort them into train/, val/ and test/"
        )
    remaining = sorted(hashes, key=hashes.__getitem__, reverse=True)
    for index, held_out_split in enumerate(held_out):
        distances = hashes if held_out_split == "test" else {scene: 1 - value for scene, value in hashes.items()}
        remaining.sort(key=distances.__getitem__)
        count = sum(distances[scene] < _HELD_OUT_FRACTION for scene in remaining)
        reserved_count = len(held_out) - index  # one scene for training and for every later held-out split
        count = min(max(count, 1), len(remaining) - reserved_count)
        if held_out_split == split:
            return set(remaining[:count])
        remaining = remaining[count:]
    return set(remaining)


def select_split_scenes[T](
    scenes: Mapping[str, T],
    split: str,
    directory: Path,
    default_split: str | None = None,
    get_fingerprint: Callable[[str], str] | None = None,
) -> dict[str, T]:
    """Select the scenes of `split` by the rules in docs/datasets.md.

    A directory name at any depth, including `directory` itself, declares the split of the scenes below it.

    Args:
        scenes: All scenes, keyed by POSIX path relative to `directory`.
        split: The split to select, one of `SPLITS`.
        directory: The dataset root.
        default_split: The split of all scenes if no directory declares one. None splits them by hash.
        get_fingerprint: Maps a key of `scenes` to a hash of its content. None hashes the keys.

    Returns:
        The selected items of `scenes`, in their original order.

    Raises:
        NoSuchSplitError: If `split` would be empty.
    """
    declared_splits = _find_declared_splits(scenes, directory, default_split, parse_split_name)
    selected = _select_names(declared_splits, split, directory, get_fingerprint or str)
    return {name: scene for name, scene in scenes.items() if name in selected}


def select_v1_split_scenes[T](scenes: Mapping[str, T], split: str, directory: Path) -> dict[str, T]:
    """Like `select_split_scenes`, by the rules of weights whose recipe has no `val_scenes`.

    Only a bare split word declares a split there, and the hash is that of the scene's path.
    """
    declared_splits = _find_declared_splits(scenes, directory, None, lambda name: _SPLIT_BY_V1_NAME.get(name.lower()))
    selected = _select_names(declared_splits, split, directory, str)
    return {name: scene for name, scene in scenes.items() if name in selected}


def _is_compound(word: str, qualifier: str) -> bool:
    return word.endswith(qualifier) and word.removesuffix(qualifier) in _SPLIT_BY_WORD


def _is_qualifier(word: str) -> bool:
    return word.isdecimal() or len(word) == 1 or word in _QUALIFIERS or get_word_role(word) is not None


def _hash_to_unit_interval(key: str) -> float:
    return int.from_bytes(hashlib.sha256(key.encode(errors="surrogateescape")).digest()[:4]) / 2**32


def _find_declared_splits(
    names: Iterable[str], directory: Path, default_split: str | None, parse: Callable[[str], str | None]
) -> dict[str, str | None]:
    declared_splits = {name: get_declared_split(name, parse) for name in names}
    if any(declared_splits.values()):
        return declared_splits
    return dict.fromkeys(declared_splits, parse(directory.resolve().name) or default_split)


def _select_names(
    declared_splits: Mapping[str, str | None], split: str, directory: Path, get_key: Callable[[str], str]
) -> set[str]:
    def select_by_hash(names: Iterable[str], held_out: Sequence[str]) -> set[str]:
        names_by_key = defaultdict(list)
        for name in names:
            names_by_key[get_key(name)].append(name)
        selected_keys = split_scenes_by_hash(names_by_key, split, held_out, directory)
        return {name for key in selected_keys for name in names_by_key[key]}

    if not any(declared_splits.values()):
        return select_by_hash(declared_splits, ["test", "val"])

    # Test scenes are never held out from a declared training split, which another run may have used in full.
    held_out = [] if "val" in declared_splits.values() else ["val"]
    if split in held_out:
        source_split = "train"
    elif split == "test" and set(declared_splits.values()) == {"val"}:
        source_split = "val"  # a user who passes only a validation directory intends to evaluate on it
    else:
        source_split = split
    splits = _assign_undeclared_scenes(declared_splits, get_key)
    selected = {name for name, scene_split in splits.items() if scene_split == source_split}
    if not selected:
        raise NoSuchSplitError(
            f"{directory}: holds no {source_split} scenes according to its directory names; "
            f"add a {source_split}/ subdirectory or choose another dataset"
        )
    return select_by_hash(selected, held_out) if source_split == "train" and held_out else selected


def _assign_undeclared_scenes(
    declared_splits: Mapping[str, str | None], get_key: Callable[[str], str]
) -> Mapping[str, str | None]:
    """Give each undeclared scene the split of a declared duplicate, or else "train"."""
    if all(declared_splits.values()):
        return declared_splits
    split_by_key = {get_key(name): split for name, split in declared_splits.items() if split}
    return {name: split or split_by_key.get(get_key(name), "train") for name, split in declared_splits.items()}
