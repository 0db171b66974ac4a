"""Paired cluster-bootstrap confidence intervals, with scenes as the clusters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

RESAMPLE_COUNT = 2000
_RESAMPLE_BATCH_SIZE = 100  # bounds memory on large test sets, and does not affect the result


class Estimate(NamedTuple):
    """A mean and its 95% confidence interval. The bounds are None if there is only one scene."""

    mean: float
    low: float | None
    high: float | None


def estimate_mean(scenes: Sequence[str], values: Sequence[float]) -> Estimate:
    """Return the mean over samples with its percentile bootstrap interval.

    Whole scenes are resampled, because the samples of one scene are not independent. The seed is fixed, so calls
    with equal `scenes` use equal resamples.

    Args:
        scenes: The scene name of each sample.
        values: The metric of each sample. Samples with NaN are ignored.
    """
    is_valid = ~np.isnan(values)
    _, scene_indices = np.unique(np.asarray(scenes)[is_valid], return_inverse=True)
    scene_sums = np.bincount(scene_indices, np.asarray(values)[is_valid])
    scene_counts = np.bincount(scene_indices)
    mean = float(_compute_pooled_mean(scene_sums, scene_counts))
    if len(scene_counts) < 2:
        return Estimate(mean, None, None)
    interval = scipy.stats.bootstrap(
        (scene_sums, scene_counts),
        _compute_pooled_mean,
        n_resamples=RESAMPLE_COUNT,
        batch=_RESAMPLE_BATCH_SIZE,
        paired=True,
        confidence_level=0.95,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))


def estimate_paired_means(
    scenes: Sequence[str], values: Mapping[str, Sequence[float]], reference: str
) -> dict[str, tuple[Estimate, Estimate]]:
    """Estimate each entry's mean, and its paired difference from the entry `reference`.

    Args:
        scenes: The scene name of each sample.
        values: The per-sample metrics by entry name, in the order of `scenes`.
        reference: A key of `values`.

    Returns:
        The (mean, difference) estimates by entry name.
    """
    estimates = {}
    for name, entry_values in values.items():
        differences = np.subtract(entry_values, values[reference]).tolist()
        estimates[name] = (estimate_mean(scenes, entry_values), estimate_mean(scenes, differences))
    return estimates


def _compute_pooled_mean(sums: np.ndarray, counts: np.ndarray, axis: int = -1) -> np.ndarray:
    return sums.sum(axis) / counts.sum(axis)
