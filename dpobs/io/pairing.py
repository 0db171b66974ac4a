"""Grouping the files in a directory into captures by their names. docs/datasets.md lists the conventions."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dpobs.errors import DpobsError
from dpobs.io.canon import RAW_SUFFIXES
from dpobs.io.images import inspect_pages
from dpobs.io.listing import find_images
from dpobs.io.roles import (
    WordPosition,
    normalize_name,
    parse_google_depth_name,
    parse_name,
    remove_input_words,
)

TARGET_ROLES = ("clean", "mask")

_OPPOSITE_VIEW = {"left": "right", "right": "left"}


@dataclass(frozen=True)
class CaptureFiles:
    """The files of one capture.

    Attributes:
        name: Identifies the capture or its scene, such as its relative path without the role and the suffix.
        paths: A path for each role: "left", and any of "right", "image", "clean", "mask" and the per-view targets.
    """

    name: str
    paths: dict[str, Path]

    @property
    def left(self) -> Path:
        """The left view, or a file that stands for both views."""
        return self.paths["left"]

    @property
    def right(self) -> Path | None:
        """The right view, if it is a separate file."""
        return self.paths.get("right")


@dataclass
class Grouping:
    """The result of `group_files`. Every file is in exactly one of `pairs`, `singles` and `conflicting_paths`.

    Attributes:
        pairs: The captures that have both views.
        singles: Every other image under the role "left", with its ground truth and mask if it has them.
        conflicts: A message for every capture in which two files have the same role.
        conflicting_paths: The files of those captures.
        has_ordered_targets: Whether ground truths were matched by their order, as in DPDD, and not by name.
    """

    pairs: list[CaptureFiles] = field(default_factory=list)
    singles: list[CaptureFiles] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    conflicting_paths: list[Path] = field(default_factory=list)
    has_ordered_targets: bool = False


@dataclass(eq=False)
class _Group:
    """Files that share a capture name. A file that is not a view has the role "image"."""

    name: str
    paths_by_role: defaultdict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))

    @property
    def is_pair(self) -> bool:
        return "left" in self.paths_by_role and "right" in self.paths_by_role


def group_files(directory: Path, paths: Iterable[Path], attach_targets: bool = True) -> Grouping:
    """Group image files into captures, in time linear in their number.

    Args:
        directory: The root that capture names are relative to.
        paths: Sorted paths under `directory`.
        attach_targets: Attach ground truths and masks to their captures. Otherwise they remain captures of their own.
    """
    groups = _group_by_view(directory, paths)
    grouping = Grouping()
    if attach_targets:
        _attach_targets(groups, _match_targets_by_name(groups))
        ordered_matches = list(_match_targets_by_order(groups.values()))
        _attach_targets(groups, ordered_matches)
        grouping.has_ordered_targets = bool(ordered_matches)

    for group in groups.values():
        if conflict := _describe_conflict(group):
            grouping.conflicts.append(conflict)
            grouping.conflicting_paths += [path for paths in group.paths_by_role.values() for path in paths]
            continue
        files = {role: paths[0] for role, paths in group.paths_by_role.items()}
        if group.is_pair:
            views = {view: files[view] for view in _OPPOSITE_VIEW}
            grouping.pairs.append(CaptureFiles(group.name or directory.resolve().name, views | files))
        else:
            grouping.singles.append(CaptureFiles(group.name, {"left": files.pop("image"), **files}))
    return grouping


def find_pairs(directory: Path) -> tuple[list[CaptureFiles], list[str]]:
    """Return the pairs under `directory`, and an error message for every ambiguous capture and unpaired view."""
    grouping = group_files(directory, find_images(directory))
    unpaired_views = [single for single in grouping.singles if is_named_as_view(single.name)]
    return grouping.pairs, grouping.conflicts + list(map(describe_unpaired_view, unpaired_views))


def describe_unpaired_view(view: CaptureFiles) -> str:
    """Return the error message for a single image that is named as a view."""
    return f"{view.left}: its other view is missing; add it or remove this one"


def contains_two_views(path: Path) -> bool:
    """Return whether `path` is a raw file or a two-page TIFF. A damaged TIFF is not."""
    if path.suffix.lower() in RAW_SUFFIXES:
        return True
    try:
        return path.suffix.lower() in (".tif", ".tiff") and inspect_pages(path)[0] == 2
    except DpobsError:
        return False


def is_named_as_view(name: str, weakest: WordPosition = WordPosition.INNER) -> bool:
    """Return whether `name` has a word for a view at the position `weakest` or a stronger one."""
    return any(parse.position <= weakest for parse in parse_name(name, _OPPOSITE_VIEW))


def is_named_as_target(capture_name: str) -> bool:
    """Return whether a word marks the capture as a ground truth or a mask, as in gt/a and a_mask.

    A first or inner word ("clean_room") and a name without other words ("target") more likely describe a scene.
    """
    parses = parse_name(capture_name, TARGET_ROLES)
    return any(parse.position == WordPosition.LAST and parse.capture_name for parse in parses)


def get_relative_name(directory: Path, path: Path) -> str:
    """Return `path` relative to `directory`, in POSIX form and without its suffix."""
    return "/".join((*path.parts[len(directory.parts) : -1], path.stem))


def _group_by_view(directory: Path, paths: Iterable[Path]) -> dict[str, _Group]:
    """Return a group for every pair, with its color image, and for every other image, by normalized name."""
    groups: dict[str, _Group] = {}

    def add_file(path: Path, capture_name: str, role: str) -> None:
        groups.setdefault(normalize_name(capture_name), _Group(capture_name)).paths_by_role[role].append(path)

    names = {path: get_relative_name(directory, path) for path in paths}
    view_parses = {}
    for path, name in names.items():
        google_parse = parse_google_depth_name(name)
        view_parses[path] = [google_parse] if google_parse else parse_name(name, _OPPOSITE_VIEW)
    available_views = {(normalize_name(name), role) for parses in view_parses.values() for name, role, _ in parses}

    other_paths = []
    for path, parses in view_parses.items():
        # A scene may be called "left bank", so a parse counts only if the opposite view exists under that name.
        for name, role, _ in parses:
            if (normalize_name(name), _OPPOSITE_VIEW.get(role)) in available_views:
                add_file(path, name, role)
                break
        else:
            other_paths.append(path)
    for key, group in list(groups.items()):
        if not group.is_pair:  # the opposite view was paired under another name
            other_paths += [path for paths in groups.pop(key).paths_by_role.values() for path in paths]

    pair_keys = set(groups)
    for path in other_paths:
        parses = view_parses[path] + parse_name(names[path], ["image"])
        image_names = [name for name, role, position in parses if role == "image" and position < WordPosition.EMBEDDED]
        candidates = [name for name in image_names if normalize_name(name) in pair_keys]
        add_file(path, candidates[0] if candidates else names[path], "image")
    return groups


def _match_targets_by_name(groups: Mapping[str, _Group]) -> list[tuple[_Group, _Group, str]]:
    """Return (input group, target group, role) triples. Role words count only if the rest names an input."""
    parses_by_group = {group: parse_name(group.name, TARGET_ROLES) for group in groups.values()}
    if not any(parses_by_group.values()):
        return []
    groups_by_scene = defaultdict(list)
    for group in groups.values():
        groups_by_scene[remove_input_words(group.name)].append(group)

    def find_input(name: str) -> _Group | None:
        if exact_match := groups.get(normalize_name(name)):
            return exact_match
        candidates = groups_by_scene.get(remove_input_words(name), [])
        pairs = [group for group in candidates if group.is_pair]
        candidates = pairs or candidates
        return candidates[0] if len(candidates) == 1 else None

    matches = []
    for group, parses in parses_by_group.items():
        for name, role, _ in parses:
            input_group = find_input(name)
            if input_group and (input_group.is_pair or not group.is_pair):
                matches.append((input_group, group, role))
                break
    target_groups = {target for _, target, _ in matches}
    return [match for match in matches if match[0] not in target_groups]


def _match_targets_by_order(groups: Iterable[_Group]) -> Iterator[tuple[_Group, _Group, str]]:
    """Match the files of DPDD's source/ and target/ directories, which differ in name but not in order."""
    sources = defaultdict(list)
    targets = defaultdict(list)
    for group in groups:
        parent, directory_name = posixpath.split(posixpath.dirname(group.name).lower())
        if directory_name == "source" and group.is_pair and "clean" not in group.paths_by_role:
            sources[remove_input_words(parent)].append(group)
        elif directory_name == "target":
            targets[remove_input_words(parent)].append(group)
    for parent, source_groups in sources.items():
        if len(source_groups) == len(targets[parent]):
            for source, target in zip(source_groups, targets[parent], strict=True):
                yield source, target, "clean"


def _attach_targets(groups: dict[str, _Group], matches: Iterable[tuple[_Group, _Group, str]]) -> None:
    """Move the files of each matched target group into its input group."""
    for input_group, target_group, target_role in matches:
        for role, paths in groups.pop(normalize_name(target_group.name)).paths_by_role.items():
            input_group.paths_by_role[target_role if role == "image" else f"{target_role}_{role}"] += paths


def _describe_conflict(group: _Group) -> str | None:
    for role, paths in group.paths_by_role.items():
        if len(paths) > 1 and paths[0].with_suffix("") == paths[1].with_suffix(""):
            return f"{paths[0]} and {paths[1]} have the same stem; remove one"
        if len(paths) > 1:
            return f"{paths[0]} and {paths[1]} both have the role '{role}' in one capture; remove one"
    return None
