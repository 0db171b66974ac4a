"""Aggregation over the dataset and over each obstruction type."""

import numpy as np
import pytest
import torch
from rich.console import Console

from dpobs import apis
from dpobs.comparison.intervals import estimate_mean
from dpobs.datasets import SampleSet
from dpobs.evaluation import PSNR, MaskScores, PooledIoU
from dpobs.evaluation.evaluate import evaluate_dataset


class ListDataset(SampleSet):
    """Each row is (obstruction type, the input's error, the number of mask pixels out of 10)."""

    description = "listed samples"

    def __init__(self, rows):
        super().__init__(None, "test")
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def scene_name(self, index):
        return f"scene {index}"

    def get_obstruction_type(self, index):
        return self.rows[index][0]

    def draw(self, index, rng, crop, shift=(0, 0)):
        return self.rows[index]

    def assemble(self, draws, device):
        ((_, error, pixel_count),) = draws
        mask = (torch.arange(10) < pixel_count).float().view(1, 1, 1, 10)
        return {"clean": torch.zeros_like(mask), "image": torch.full_like(mask, error), "mask": mask}


ROWS = [("rain", 0.1, 2), ("web", 1.0, 4), ("rain", 0.001, 10)]  # the input's PSNR is 20, 0 and 60 dB


def predict_sample(sample):
    """Gain 20 dB, and predict the first two pixels as the mask."""
    return {"restored": sample["image"] / 10, "mask": (torch.arange(10) < 2).float().view(1, 1, 10)}


def test_metrics_are_reported_per_obstruction_type():
    result = evaluate_dataset(predict_sample, ListDataset(ROWS), [PSNR(), MaskScores()])
    assert result.input == pytest.approx({"psnr": 80 / 3, "psnr/rain": 40, "psnr/web": 0}, abs=1e-4)
    assert [result.metrics[name] for name in ("psnr/rain", "psnr/web")] == pytest.approx([60, 20])
    assert {name: group["count"] for name, group in result.by_type.items()} == {"rain": 2, "web": 1}
    assert result.by_type["rain"]["metrics"]["mask_iou"] == pytest.approx((1 + 0.2) / 2)
    assert [record["obstruction_type"] for record in result.samples] == ["rain", "web", "rain"]
    assert result.get_observations("psnr/rain") == pytest.approx([40, np.nan, 80], nan_ok=True)


@pytest.mark.parametrize("obstruction_type", ["rain", None])
def test_single_obstruction_type_adds_no_metric_and_keeps_the_data_hash(obstruction_type):
    result = evaluate_dataset(predict_sample, ListDataset([(obstruction_type, *row[1:]) for row in ROWS]), [PSNR()])
    assert (list(result.metrics), result.by_type) == (["psnr"], {})
    assert result.data_hash == evaluate_dataset(predict_sample, ListDataset(ROWS), []).data_hash


def test_evaluator_pools_over_the_dataset_and_each_type():
    result = evaluate_dataset(predict_sample, ListDataset(ROWS), [PooledIoU()])
    expected = {"mask_iou_pooled": 6 / 16, "mask_iou_pooled/rain": 4 / 12, "mask_iou_pooled/web": 2 / 4}
    assert result.metrics == pytest.approx(expected)
    assert [record["metrics"]["mask_iou_pooled"] for record in result.samples] == pytest.approx([1, 0.5, 0.2])
    scenes = [record["scene"] for record in result.samples]
    assert estimate_mean(scenes, result.get_observations("mask_iou_pooled")) == (6 / 16, None, None)


def test_per_type_metrics_inherit_lower_is_better():
    evaluator = PSNR()
    evaluator.lower_is_better = True
    result = evaluate_dataset(predict_sample, ListDataset(ROWS), [evaluator, MaskScores()])
    assert result.lower_is_better == ["psnr", "psnr/rain", "psnr/web"]


def test_table_shows_type_names_as_text():
    result = evaluate_dataset(predict_sample, ListDataset([("[/bold]", 0.1, 2), *ROWS]), [PSNR()])
    console = Console(width=80)
    with console.capture() as capture:
        console.print(result.to_table())
    assert "psnr/[/bold]" in capture.get()


def test_rendered_and_stored_samples_have_the_type_that_was_drawn(tiny_config, photos, tmp_path):
    parts = [dict(type="Blotches", cover=0), dict(type="Blotches", cover=1, opacity=1)]
    synthesizer = dict(_delete_=True, type="OneOf", parts=parts, names=("empty", None))
    config = apis.load_config(tiny_config, {"synthesis.synthesizer": synthesizer, "data.samples.test": 6}, photos)
    apis.synthesize_dataset(config, tmp_path, 6, split="test")
    for dataset_config in (config, apis.load_config(tiny_config, data=tmp_path)):
        dataset = apis.build_dataset(dataset_config, "test")
        actual = [dataset.get_obstruction_type(index) for index in range(6)]
        assert actual == ["Blotches" if sample["mask"].any() else "empty" for sample in dataset]
        assert len(set(actual)) == 2
