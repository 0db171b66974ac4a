from pathlib import Path

import pytest
import torch
from dpobs_reflections import ExclusionLoss, ReflectionLeft, Reflections

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.engine.training import train
from dpobs.testing import check_synthesizer

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"


def test_synthesizer_satisfies_contract():
    check_synthesizer(dict(type=Reflections.__name__))


def test_reflection_is_additive_and_metric_measures_remaining_fraction():
    config = load_config(CONFIG_DIRECTORY / "reflections_compact.py", {"synthesis.sensor.noise": 0})
    sample = build_dataset(config, "test")[0]
    assert (sample["image"] >= sample["clean"]).all()
    prediction = {"restored": sample["clean"].lerp(sample["image"], 0.25)}
    assert ReflectionLeft()(prediction, sample) == {"reflection_left": pytest.approx(0.25, abs=1e-4)}


def test_exclusion_loss_penalizes_only_shared_edges():
    scene, reflection = torch.zeros(2, 1, 1, 8, 8)
    scene[..., 2:] = 0.5
    reflection[..., 6:] = 0.25
    batch = {"image": scene + reflection}
    assert ExclusionLoss()({"restored": scene}, batch) == 0
    assert ExclusionLoss()({"restored": scene + 0.5 * reflection}, batch) == pytest.approx(0.125**2 / 7)


def test_config_trains_with_plugin_loss_and_evaluator(tmp_path):
    options = {"synthesis.region": (96, 96), "data.samples.val": 2}
    runner = train(load_config(CONFIG_DIRECTORY / "reflections_compact.py", options), tmp_path, iters=2)
    assert "exclusion" in runner.train_loop.stage.losses
    assert runner.val_loop.scores.input["reflection_left"] == pytest.approx(1)
