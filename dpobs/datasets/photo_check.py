"""Evidence that a directory without recognized pairs is not a collection of ordinary photos."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dpobs.datasets.scene_record import compute_fingerprint
from dpobs.datasets.templates import suggest_layout
from dpobs.errors import DpobsError
from dpobs.io.alignment import compute_similarity
from dpobs.io.capture import read_display_image
from dpobs.io.pairing import CaptureFiles, contains_two_views, describe_unpaired_view, is_named_as_view
from dpobs.io.roles import WordPosition, get_word_role, split_words
from dpobs.io.splits import get_declared_split

_MAX_PROBED_GROUPS = 5
_SAME_SCENE_SIMILARITY = 0.5  # an obstructed image and its ground truth lie above it, unrelated photos near 0
_PHOTOS_REMEDY = "or data.type=Photos if all are clean photos"


def find_photo_ambiguity(directory: Path, images: Sequence[CaptureFiles]) -> str | None:
    """Return an error message if `images` appear to be views, masks, or inputs and targets with unknown names."""
    for image in images:
        if "mask" in image.paths:
            return (
                f"{image.paths['mask']}: is the mask of {image.left}, which has no ground truth; add one, "
                f'or set data.layout = dict(clean="{_format_photo_template(directory, image.left)}") for clean photos'
            )
    views = [image for image in images if is_named_as_view(image.name, WordPosition.LAST)]
    if 2 * len(views) > len(images):
        return f"{describe_unpaired_view(views[0])}, set data.layout, {_PHOTOS_REMEDY}"
    for image in images[:_MAX_PROBED_GROUPS]:
        if contains_two_views(image.left):
            return f"{image.left}: has two views but no ground truth; add one, or restore it with `dpobs restore`"

    paths = _find_target_directory(images) or _find_same_scene_files(images)
    if paths is None:
        return None
    input_path, target_path = paths
    example = CaptureFiles(input_path.stem, {"left": input_path, "clean": target_path})
    return (
        f"{input_path} and {target_path} appear to be an input and a ground truth, not two photos; "
        f"declare the layout, such as {suggest_layout(directory, example)}, {_PHOTOS_REMEDY}"
    )


def _format_photo_template(directory: Path, path: Path) -> str:
    parent = "" if path.parent == directory else f"{path.parent.name}/"
    return f"{parent}{{name}}{path.suffix}"


def _find_target_directory(images: Sequence[CaptureFiles]) -> tuple[Path, Path] | None:
    """Return (an image outside, an image inside) a directory such as gt/, if there are both."""
    paths_by_status: dict[bool, Path] = {}
    for image in images:
        is_target = any(get_word_role(name.casefold()) == "clean" for name in image.name.split("/")[:-1])
        paths_by_status.setdefault(is_target, image.left)
    return (paths_by_status[False], paths_by_status[True]) if len(paths_by_status) == 2 else None


def _find_same_scene_files(images: Sequence[CaptureFiles]) -> tuple[Path, Path] | None:
    """Return two files with corresponding names, if most images have such a partner and it shows their scene."""
    paths_by_key = defaultdict(list)
    for image in images:
        stem = image.left.stem
        # Partners have one stem in two directories, or the same numbers beside another word.
        numbers = [word for word in split_words(stem) if word.isdecimal()]
        key = tuple(numbers) or re.sub(r"[_\-. ][^_\-. ]+$", "", stem)
        paths_by_key[get_declared_split(image.name), key].append(image.left)
    groups = [paths for paths in paths_by_key.values() if len(paths) > 1]
    if 2 * sum(map(len, groups)) <= len(images):
        return None
    probed = groups[:: max(1, len(groups) // _MAX_PROBED_GROUPS)][:_MAX_PROBED_GROUPS]
    matches = [(first, second) for first, second, *_ in probed if _are_variants_of_one_scene(first, second)]
    return matches[0] if 2 * len(matches) > len(probed) else None


def _are_variants_of_one_scene(first: Path, second: Path) -> bool:
    try:
        if compute_fingerprint("", first) == compute_fingerprint("", second):
            return False  # a duplicate
        return compute_similarity(read_display_image(first), read_display_image(second)) > _SAME_SCENE_SIMILARITY
    except DpobsError:  # the file check reports it
        return False
