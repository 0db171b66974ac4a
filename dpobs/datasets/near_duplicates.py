"""Finding similar thumbnails in different splits, without comparing every pair."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

_MIN_SIMILARITY = 0.95
# Two vectors at that similarity lie on the same side of a random hyperplane with probability 0.9. They share a
# 16-bit code in at least one of 64 tables with probability above 0.9999, and a 20-bit code with 0.9996.
_TABLE_COUNT = 64
_MIN_CODE_BITS = 12
_MAX_CANDIDATES = 4  # per bucket and split, which bounds the work if many images are alike


def find_near_duplicates(thumbnails: np.ndarray, splits: Sequence[str]) -> list[tuple[int, int]]:
    """Find the thumbnails that resemble an earlier one of another split, by locality-sensitive hashing.

    Args:
        thumbnails: (N, D) vectors of unit length.
        splits: The split of each.

    Returns:
        At most one (earlier index, later index) pair for each later index, in ascending order of the later index.
    """
    # With more buckets than vectors, a vector meets a constant number of unrelated ones.
    bit_count = max(_MIN_CODE_BITS, math.ceil(math.log2(len(thumbnails) + 1)) + 2)
    rng = np.random.default_rng(0)
    matches: dict[int, int] = {}
    for _ in range(_TABLE_COUNT):
        hyperplanes = rng.standard_normal((thumbnails.shape[1], bit_count), np.float32)
        codes = (thumbnails @ hyperplanes > 0) @ (1 << np.arange(bit_count))
        buckets: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
        for index, code in enumerate(codes.tolist()):
            if index not in matches:
                for split, candidates in buckets[code].items():
                    if split != splits[index] and (match := _find_match(thumbnails, index, candidates)) is not None:
                        matches[index] = match
            candidates = buckets[code].setdefault(splits[index], [])
            if len(candidates) < _MAX_CANDIDATES:
                candidates.append(index)
    return [(matches[index], index) for index in sorted(matches)]


def _find_match(thumbnails: np.ndarray, index: int, candidates: Sequence[int]) -> int | None:
    return next((other for other in candidates if thumbnails[index] @ thumbnails[other] > _MIN_SIMILARITY), None)
