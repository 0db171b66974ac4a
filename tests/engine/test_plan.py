"""Fitting a run to the time budget and the available memory."""

import pytest
import torch

from dpobs import DpobsError
from dpobs.engine.training import train


def test_iters_reproduces_budgeted_run(make_config, tmp_path):
    expected = train(make_config(), tmp_path / "budget", budget=1.0)
    actual = train(make_config(), tmp_path / "iters", iters=expected.max_iters)
    torch.testing.assert_close(actual.saved_model.state_dict(), expected.saved_model.state_dict(), atol=0, rtol=0)


@pytest.fixture
def large_crop_config(make_config):
    return make_config({"stages.remove.crop": (256, 256), "stages.remove.batch_size": 6})


def test_micro_batch_size_fits_usable_memory(large_crop_config, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.engine.plan.get_usable_memory", lambda device: 4e8)
    detect_size, remove_size = train(large_crop_config, tmp_path, iters=2).train_loop.plan.micro_batches
    assert detect_size == 2
    assert remove_size in (2, 3)


def test_sample_larger_than_usable_memory_is_rejected(large_crop_config, tmp_path, monkeypatch):
    monkeypatch.setattr("dpobs.engine.plan.get_usable_memory", lambda device: 2e7)
    with pytest.raises(DpobsError, match=r"stages\.remove: one sample needs"):
        train(large_crop_config, tmp_path)
