"""The words in file and directory names that give a file its role in a capture."""

import re
import unicodedata
from collections.abc import Collection
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

# The one table of naming conventions. "input" marks the obstructed files in layouts such as lq/ and gt/.
_WORDS_BY_ROLE = {
    "left": ("left", "l"),
    "right": ("right", "r"),
    "image": ("image", "images", "picture", "pictures", "rgb", "c"),
    "clean": ("clean", "gt", "gts", "target", "targets", "groundtruth", "groundtruths", "hq", "sharp", "norain"),
    "mask": ("mask", "masks"),
    "input": ("lq", "input", "inputs", "source", "data", "degraded", "obstructed", "rain", "rainy", "blur", "noisy"),
}
_ROLE_BY_WORD = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words}

_SEPARATORS = "_-. "
_LOWERCASE = r"[^\W\dA-Z_]"
# Words end at separators, digits and changes of case: "inputL_01" has "input", "L" and "01".
_WORD_PATTERN = re.compile(rf"(?i:ground[_\- ]?truths?)|[A-Z]+(?!{_LOWERCASE})|[A-Z]?{_LOWERCASE}+|\d+")

# Google's dual-pixel depth dataset. The last word names one of five cameras, two of which are called left and right.
_GOOGLE_DEPTH_PATTERN = re.compile(
    r"(?P<parent>(?:.*/)?)(?:(?P<view>left|right)_pd|scaled_images)/(?P<scene>[^/]+)/"
    r"result_(?:leftPd|rightPd|scaled_image)_(?P<camera>\w+)",
    re.IGNORECASE,
)


class WordPosition(IntEnum):
    """Where a role word is in a file or directory name, from the strongest evidence to the weakest."""

    LAST = 0  # a_left, left
    FIRST = 1  # left_a
    INNER = 2  # a_left_001, a0001L
    EMBEDDED = 3  # 3R5A1234: a single letter, which cameras also put in the names of ordinary photos


class ParsedName(NamedTuple):
    """One interpretation of a path: the word that gives `role` is at `position`, and `capture_name` is the rest."""

    capture_name: str
    role: str
    position: WordPosition


class _RoleWord(NamedTuple):
    role: str
    position: WordPosition
    remainder: str  # the file or directory name without the word


def parse_name(name: str, roles: Collection[str]) -> list[ParsedName]:
    """Return every interpretation of `name`, a relative POSIX path without suffix, as a file of one of `roles`.

    The order is by `WordPosition`, then from the file name upward.
    """
    parts = name.split("/")
    parses = []
    for index in reversed(range(len(parts))):
        for role, position, remainder in _find_role_words(parts[index]):
            if role not in roles:
                continue
            parses.append(ParsedName(_join_parts([*parts[:index], remainder, *parts[index + 1 :]]), role, position))
            # Parent directories may repeat the role, as in train_l/a_L.png.
            parents = [_remove_role(part, role) for part in parts[:index]]
            if parents != parts[:index]:
                parses.append(ParsedName(_join_parts([*parents, remainder, *parts[index + 1 :]]), role, position))
    return sorted(parses, key=lambda parse: parse.position)


def parse_google_depth_name(name: str) -> ParsedName | None:
    """Interpret `name` as a file of Google's dual-pixel depth dataset. Return None if it is not one."""
    match = _GOOGLE_DEPTH_PATTERN.fullmatch(name)
    if match is None:
        return None
    capture_name = f"{match['parent']}{match['scene']}/{match['camera']}"
    return ParsedName(capture_name, (match["view"] or "image").lower(), WordPosition.LAST)


def normalize_name(name: str) -> str:
    """Return a comparison key for `name`: some file systems ignore case, and some decompose accents."""
    return unicodedata.normalize("NFC", name).casefold()


def split_words(name: str) -> list[str]:
    """Return the lowercase words and numbers in a file or directory name."""
    return [_normalize_word(word) for word in _WORD_PATTERN.findall(unicodedata.normalize("NFC", name))]


def remove_input_words(name: str) -> str:
    """Return a comparison key for a capture name without the words that mark an input: "lq/a_rain" becomes "a"."""
    return _join_parts(
        [
            " ".join(word for word in split_words(part) if get_word_role(word) not in ("input", "image"))
            for part in name.split("/")
        ]
    )


def get_word_role(word: str) -> str | None:
    """Return the role that a lowercase word names, if any."""
    return _ROLE_BY_WORD.get(word)


@lru_cache(maxsize=1024)  # directory names recur in every path
def _find_role_words(part: str) -> tuple[_RoleWord, ...]:
    role_words = []
    for match in _WORD_PATTERN.finditer(part):
        if role := get_word_role(_normalize_word(match[0])):
            before = part[: match.start()]
            after = part[match.end() :]
            if not before:
                remainder = after.lstrip(_SEPARATORS)
            else:
                remainder = (before[:-1] if before[-1] in _SEPARATORS else before) + after
            role_words.append(_RoleWord(role, _classify_position(before, match[0], after), remainder))
    return tuple(sorted(role_words, key=lambda word: word.position))


def _classify_position(before: str, word: str, after: str) -> WordPosition:
    is_delimited = not before[-1:].isalnum() and not after[:1].isalnum()
    if is_delimited and not after:
        return WordPosition.LAST
    if is_delimited and not before and len(word) > 1:
        return WordPosition.FIRST
    if is_delimited or len(word) > 1 or not after:
        return WordPosition.INNER
    return WordPosition.EMBEDDED


def _remove_role(part: str, role: str) -> str:
    return next((word.remainder for word in _find_role_words(part) if word.role == role), part)


def _normalize_word(word: str) -> str:
    return re.sub(r"[_\- ]", "", word).casefold()


def _join_parts(parts: list[str]) -> str:
    return "/".join(part for part in parts if part)
