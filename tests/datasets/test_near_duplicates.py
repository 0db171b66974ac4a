import numpy as np
import pytest

from dpobs.datasets import near_duplicates


def normalize(vectors):
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)


def test_similar_vectors_are_found_only_across_splits(rng):
    originals = normalize(rng.normal(size=(200, 64)))
    copies = normalize(originals + 0.2 * normalize(rng.normal(size=(200, 64))))  # a similarity of about 0.98
    splits = ["train"] * 300 + ["test"] * 100
    actual = near_duplicates.find_near_duplicates(np.concatenate([originals, copies]), splits)
    assert actual == [(index, 200 + index) for index in range(100, 200)]


@pytest.mark.parametrize("count", [1000, 4000])
def test_comparison_count_is_linear(rng, monkeypatch, count):
    candidate_counts = []
    monkeypatch.setattr(near_duplicates, "_find_match", lambda _, __, others: candidate_counts.append(len(others)))
    near_duplicates.find_near_duplicates(normalize(rng.normal(size=(count, 1024))), ["train", "test"] * (count // 2))
    assert sum(candidate_counts) < 8 * count
