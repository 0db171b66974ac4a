import pytest
import torch

from dpobs.evaluation import MaskScores


def make_mask(start=0, stop=0, value=1.0):
    mask = torch.zeros(1, 1, 10)
    mask[..., start:stop] = value
    return {"mask": mask}


def test_metrics_of_partially_overlapping_masks():
    expected = {"mask_precision": 3 / 6, "mask_recall": 3 / 4, "mask_f1": 6 / 10, "mask_iou": 3 / 7}
    assert MaskScores()(make_mask(1, 7, value=0.9), make_mask(0, 4)) == pytest.approx(expected)


def test_empty_prediction_gives_one_only_for_empty_target():
    assert set(MaskScores()(make_mask(), make_mask(0, 4)).values()) == {0}
    assert set(MaskScores()(make_mask(), make_mask()).values()) == {1}


def test_sample_without_mask_is_skipped():
    assert MaskScores()(make_mask(1, 7), {}) == {}
