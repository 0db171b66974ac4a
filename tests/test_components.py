"""Every built-in evaluator, loss, transform and dataset runs, including those that are registered later."""

import functools
import inspect
import math

import cv2
import numpy as np
import pytest
import timm
import torch
import torchvision

from dpobs import apis
from dpobs.registry import DATASETS, EVALUATORS, LOSSES, TRANSFORMS

IMAGE_KEYS = ("left", "right", "image", "clean_left", "clean_right", "clean")
FILE_NAMES_BY_DATASET = {
    "EmbeddedScenes": (),
    "SynthesizedSet": (),
    "Photos": ("test/a",),
    "CleanPairs": ("test/a_L", "test/a_R"),
    "StoredShots": ("test/a_L", "test/a_R", "test/a_gt"),
    "DPRRNSet": ("val/dp_rainy/a_L", "val/dp_rainy/a_R", "val/dp_rainy/a_C", "val/dp_gt/a_GT"),
}


def list_built_in_types(registry):
    return [name for name, component in registry.get_components().items() if component.__module__.startswith("dpobs.")]


@functools.cache
def build_vgg_features():
    vgg = torchvision.models.vgg
    return vgg.make_layers(vgg.cfgs["D"])


@pytest.fixture(autouse=True)
def _use_random_networks(monkeypatch):
    create_model = timm.create_model

    def create_random_model(name, pretrained, **arguments):
        if "vgg" not in name:
            return create_model("resnet18", **arguments)
        return torch.nn.ModuleDict({"features": build_vgg_features()})

    monkeypatch.setattr(timm, "create_model", create_random_model)


@pytest.fixture
def sample():
    images = {key: torch.rand(3, 32, 32) for key in IMAGE_KEYS}
    return images | {key: torch.rand(1, 32, 32).round() for key in ("mask", "mask_left", "mask_right")}


@pytest.mark.parametrize("name", list_built_in_types(EVALUATORS))
def test_evaluator_prefers_the_ground_truth(name, sample):
    evaluator = EVALUATORS.build({"type": name})
    perfect = evaluator.compute_sample_metrics({"restored": sample["clean"], "mask": sample["mask"]}, sample)
    wrong = evaluator.compute_sample_metrics({"restored": sample["image"], "mask": sample["mask_left"]}, sample)
    assert perfect
    assert all((perfect[metric] < wrong[metric]) == evaluator.lower_is_better for metric in perfect)


@pytest.mark.parametrize("name", list_built_in_types(LOSSES))
def test_loss_is_a_finite_differentiable_scalar(name, sample):
    parameters = inspect.signature(LOSSES.get(name)).parameters
    arguments = {
        key: value for key, value in {"prediction": "restored", "target": "clean"}.items() if key in parameters
    }
    if name == "AttentionLoss":
        arguments["prediction"] = "attention"
    predictions = {key: torch.rand(1, 3, 32, 32, requires_grad=True) for key in ("restored", "real")}
    for key in ("attention", "fake_logits", "fake_feature_0", "real_feature_0"):
        predictions[key] = torch.rand(1, 1, 32, 32, requires_grad=True)
    predictions["real_logits"] = predictions["real"].square().mean(1, keepdim=True)
    loss = LOSSES.build({"type": name, **arguments})(predictions, {key: value[None] for key, value in sample.items()})
    loss.backward()
    assert math.isfinite(loss.item())


@pytest.mark.parametrize("name", list_built_in_types(TRANSFORMS))
def test_transform_keeps_shapes_and_ranges(name, sample, rng):
    transform = TRANSFORMS.build({"type": name})
    results = [transform(sample | {"rng": rng}) for _ in range(100)]
    assert any(not torch.equal(result["left"], sample["left"]) for result in results)
    for result in results:
        assert all(result[key].shape == sample[key].shape for key in sample)
        assert all(0 <= result[key].min() <= result[key].max() <= 1 for key in sample)


@pytest.mark.parametrize("name", list_built_in_types(DATASETS))
def test_dataset_is_detected_and_yields_a_sample(name, tiny_config, pair, tmp_path):
    for index, file_name in enumerate(FILE_NAMES_BY_DATASET[name]):
        (tmp_path / file_name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(tmp_path / f"{file_name}.png"), np.ascontiguousarray(pair[index % 2]))
    if name == "SynthesizedSet":
        apis.synthesize_dataset(apis.load_config(tiny_config), tmp_path, 1, split="test")
    dataset = apis.build_dataset(
        apis.load_config(tiny_config, data=None if name == "EmbeddedScenes" else tmp_path), "test"
    )
    assert type(dataset).__name__ == name
    assert dataset[0].keys() >= {"left", "right", "image", "clean"}
