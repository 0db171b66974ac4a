"""Fixtures that run callbacks during training, stop a run and compare checkpoints."""

import signal

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs.assembly.config import load_config
from dpobs.io.weights import read_weights


@pytest.fixture
def step_callbacks():
    """A dict from step index to `callback(batch)`. `StepCallbackHook` calls each callback once, before its step."""
    callbacks = {}

    @HOOKS.register_module(force=True)
    class StepCallbackHook(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch):
            if callback := callbacks.pop(batch_idx, None):
                callback(data_batch)

    return callbacks


@pytest.fixture
def interrupt_at(step_callbacks):
    """A function that schedules SIGINT before the step with the given index, which still completes."""

    def schedule_interrupt(step):
        step_callbacks[step] = lambda batch: signal.raise_signal(signal.SIGINT)

    return schedule_interrupt


@pytest.fixture
def make_config(tiny_config, photos, step_callbacks):
    """A function that loads the tiny config (4 + 8 steps) with `StepCallbackHook` and the given overrides."""

    def load_tiny_config(overrides=None, data=photos):
        return load_config(tiny_config, {"custom_hooks": [{"type": "StepCallbackHook"}], **(overrides or {})}, data)

    return load_tiny_config


@pytest.fixture
def assert_checkpoints_equal():
    """A function that asserts that the latest checkpoints of two work directories have bit-identical tensors."""

    def compare_checkpoints(actual_work_dir, expected_work_dir):
        actual = read_weights(actual_work_dir / "latest.safetensors")
        expected = read_weights(expected_work_dir / "latest.safetensors")
        torch.testing.assert_close(actual.tensors, expected.tensors, atol=0, rtol=0)
        torch.testing.assert_close(actual.resume_tensors, expected.resume_tensors, atol=0, rtol=0)

    return compare_checkpoints
