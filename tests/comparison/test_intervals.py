import numpy as np
import pytest
import scipy.stats

from dpobs.comparison.intervals import estimate_mean, estimate_paired_means

SCENES = [str(index) for index in range(60)]


@pytest.fixture
def values(rng):
    return rng.normal(30, 4, len(SCENES))


def test_interval_matches_plain_bootstrap_with_one_sample_per_scene(values, rng):
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=rng).confidence_interval
    assert estimate_mean(SCENES, values) == pytest.approx((values.mean(), *expected), abs=0.1)


def test_interval_equals_explicit_cluster_bootstrap_with_seed_0(values):
    scenes = np.arange(len(values)) % 7  # clusters of unequal size
    rng = np.random.default_rng(0)
    resampled_means = [
        np.concatenate([values[scenes == scene] for scene in rng.integers(7, size=7)]).mean() for _ in range(2000)
    ]
    expected = (values.mean(), *np.percentile(resampled_means, [2.5, 97.5]))
    assert estimate_mean(list(map(str, scenes)), values) == pytest.approx(expected, rel=1e-12)


def test_duplicated_samples_do_not_narrow_the_interval(values):
    assert estimate_mean(SCENES * 4, np.tile(values, 4)) == pytest.approx(estimate_mean(SCENES, values))


def test_nan_is_ignored_and_one_scene_has_no_interval():
    assert estimate_mean(["a", "a", "b"], [1, 3, np.nan]) == (2, None, None)


def test_paired_gap_cancels_the_variance_between_scenes(values):
    mean, gap = estimate_paired_means(SCENES, {"best": values, "other": values - 0.1}, "best")["other"]
    assert mean.high - mean.low > 1
    assert gap == pytest.approx((-0.1, -0.1, -0.1))
