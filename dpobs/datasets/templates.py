"""`data.layout`: a path template for each role, such as `dict(image="lq/{name}.png", clean="gt/{name}.png")`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dpobs.errors import DpobsError
from dpobs.io.pairing import CaptureFiles
from dpobs.io.roles import normalize_name
from dpobs.io.splits import parse_split_name
from dpobs.utils.validation import validate_choice, validate_type

type Layout = Mapping[str, str]

_ROLES = ("left", "right", "image", "clean", "clean_left", "clean_right", "mask", "mask_left", "mask_right")
_PLACEHOLDER_PATTERNS = {"{name}": "(?P<name>.+?)", "{split}": "(?P<split>[^/]+?)"}
_TOKEN_PATTERN = re.compile(r"(\{name\}|\{split\}|\*)")
_EXAMPLE_LAYOUT = {"left": "lq_left/{name}.png", "right": "lq_right/{name}.png", "clean": "gt/{name}.png"}


class LayoutMatch(NamedTuple):
    """The result of `match_layout`.

    Attributes:
        captures: The captures that have exactly one file for every role of the layout.
        errors: A message for every other capture.
        unmatched_paths: The files that match no template.
    """

    captures: list[CaptureFiles]
    errors: list[str]
    unmatched_paths: list[Path]


def validate_layout(layout: Layout) -> None:
    """Raise `DpobsError` if `layout` has an unknown role, an invalid template or an incomplete set of roles."""
    for role, template in layout.items():
        validate_choice("data.layout role", role, _ROLES)
        validate_type(f"data.layout.{role}", template, str)
        has_unknown_placeholder = "{" in _TOKEN_PATTERN.sub("", template)
        if "{name}" not in template or has_unknown_placeholder or template.startswith(("/", "../")):
            raise DpobsError(
                f"data.layout.{role}={template!r} must be a path inside a split's directory that contains {{name}}; "
                "the only other placeholders are {split} and *"
            )
    for prefix in ("", "clean_", "mask_"):
        if (f"{prefix}left" in layout) != (f"{prefix}right" in layout):
            raise DpobsError(f"data.layout has only one of {prefix}left and {prefix}right; declare both")
    if len(set(layout.values())) < len(layout):
        raise DpobsError("data.layout has the same template for two roles; give each role its own files")
    has_mask = "mask" in layout or "mask_left" in layout
    if not has_ground_truth(layout) and ("left" not in layout or has_mask):
        raise DpobsError("data.layout has no ground truth; add clean=..., which alone declares ordinary photos")
    if has_mask and not has_inputs(layout):
        raise DpobsError("data.layout has a mask but no obstructed input; add image=..., or left=... and right=...")


def has_inputs(roles: Iterable[str]) -> bool:
    """Return whether `roles` includes an input of a model."""
    return not {"left", "image"}.isdisjoint(roles)


def has_ground_truth(roles: Iterable[str]) -> bool:
    """Return whether `roles` includes a clean image or clean views."""
    return not {"clean", "clean_left"}.isdisjoint(roles)


def match_layout(directory: Path, paths: Iterable[Path], layout: Layout) -> LayoutMatch:
    """Group `paths` into captures. A template matches below `directory` or any subdirectory, in any letter case."""
    # A file belongs to the most specific template: 0_gt.png matches both {name}.png and {name}_gt.png.
    roles = sorted(layout, key=lambda role: len(_TOKEN_PATTERN.sub("", layout[role])), reverse=True)
    patterns = {role: _compile_template(layout[role]) for role in roles}
    names: dict[str, str] = {}
    paths_by_capture: defaultdict[str, defaultdict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    result = LayoutMatch([], [], [])
    for path in paths:
        relative_path = "/".join(path.parts[len(directory.parts) :])
        for role, pattern in patterns.items():
            if match := pattern.fullmatch(relative_path):
                split_directory = f"{match['split']}/" if "split" in pattern.groupindex else ""
                name = f"{match['parent']}{split_directory}{match['name']}"
                paths_by_capture[names.setdefault(normalize_name(name), name)][role].append(path)
                break
        else:
            result.unmatched_paths.append(path)

    for name, paths_by_role in paths_by_capture.items():
        if error := _describe_incomplete_capture(paths_by_role, layout):
            result.errors.append(error)
        else:
            result.captures.append(CaptureFiles(name, {role: paths_by_role[role][0] for role in layout}))
    return result


def suggest_layout(directory: Path, capture: CaptureFiles, unexplained_paths: Sequence[Path] = ()) -> str:
    """Return a `data.layout` assignment that matches `capture` and the captures that are named like it.

    Args:
        directory: The dataset root.
        capture: An example, with the roles that were recognized.
        unexplained_paths: If `capture` has no ground truth, the first of these that shares its name becomes one.
    """
    files = {"image" if role == "left" and not capture.right else role: path for role, path in capture.paths.items()}
    stem = capture.name.rpartition("/")[2]
    for name in (stem, *sorted(re.findall(r"[^\W_]+|\d+", stem), key=len, reverse=True), *re.findall(r"\d+", stem)):
        name_pattern = re.compile(rf"(?<!\d){re.escape(name)}(?!\d)")
        split_directory = _find_split_directory(directory, list(files.values()))
        relative_paths = {role: path.relative_to(split_directory).as_posix() for role, path in files.items()}
        if not all(map(name_pattern.search, relative_paths.values())):
            continue
        for path in unexplained_paths:
            if has_ground_truth(relative_paths):
                break
            if path.is_relative_to(split_directory) and name_pattern.search(_format_stem_path(path, split_directory)):
                relative_paths["clean"] = path.relative_to(split_directory).as_posix()
        return format_layout({role: _insert_placeholder(path, name_pattern) for role, path in relative_paths.items()})
    return format_layout(_EXAMPLE_LAYOUT)


def format_layout(layout: Layout) -> str:
    """Return `layout` as an assignment in config syntax."""
    arguments = ", ".join(f'{role}="{template}"' for role, template in layout.items())
    return f"data.layout = dict({arguments})"


def _compile_template(template: str) -> re.Pattern[str]:
    placeholders = dict(_PLACEHOLDER_PATTERNS)
    pattern = "(?P<parent>(?:[^/]+/)*?)"
    for token in _TOKEN_PATTERN.split(template.removeprefix("./")):
        if token in placeholders:
            pattern += placeholders[token]
            placeholders[token] = f"(?P={token.strip('{}')})"  # a repeated placeholder has the same value
        else:
            pattern += "[^/]*" if token == "*" else re.escape(token)
    # Before a wildcard suffix, the name extends to the last dot.
    return re.compile(re.sub(r"\\\.\[\^/\]\*$", r"\\.[^/.]*", pattern), re.IGNORECASE)


def _describe_incomplete_capture(paths_by_role: Mapping[str, list[Path]], layout: Layout) -> str | None:
    first_path = next(iter(paths_by_role.values()))[0]
    for role, template in layout.items():
        paths = paths_by_role.get(role, [])
        if not paths:
            return f"{first_path}: has no file for data.layout.{role}={template!r}; add it or remove this one"
        if len(paths) > 1:
            return f"{paths[0]} and {paths[1]} both match data.layout.{role}={template!r} in one capture; remove one"
    return None


def _find_split_directory(directory: Path, paths: Sequence[Path]) -> Path:
    """Return the innermost directory that declares a split and contains all `paths`, or else `directory`."""
    for parent in paths[0].parents:
        if parent == directory:
            break
        if parse_split_name(parent.name) and all(path.is_relative_to(parent) for path in paths):
            return parent
    return directory


def _format_stem_path(path: Path, directory: Path) -> str:
    return path.relative_to(directory).with_suffix("").as_posix()


def _insert_placeholder(relative_path: str, name_pattern: re.Pattern[str]) -> str:
    """Replace the last occurrence of the name that lies before the suffix."""
    stem_path, dot, suffix = relative_path.rpartition(".")
    matches = list(name_pattern.finditer(stem_path))
    if not matches:
        return relative_path
    return f"{stem_path[: matches[-1].start()]}{{name}}{stem_path[matches[-1].end() :]}{dot}{suffix}"
