"""The scalars that a run publishes to the message hub."""

import copy
from types import SimpleNamespace

import pytest
import torch
from mmengine.hooks import Hook
from mmengine.logging import MessageHub
from mmengine.registry import HOOKS

from dpobs.engine.hooks import MessageHubHook
from dpobs.engine.loss_values import LossValues
from dpobs.engine.training import train


def test_hooks_read_losses_learning_rate_and_metrics_from_the_current_hub(make_config, tmp_path):
    losses = []

    @HOOKS.register_module(force=True)
    class HubReadingHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            scalars = MessageHub.get_current_instance().log_scalars
            learning_rate = runner.optim_wrapper.get_lr()["lr"][0]
            expected = {f"train/{name}": value for name, value in {**outputs, "lr": learning_rate}.items()}
            assert {key: buffer.current() for key, buffer in scalars.items()} == expected
            losses.append(outputs["loss"])

    runner = train(make_config({"custom_hooks": [dict(type="HubReadingHook")]}), tmp_path, iters=4)
    assert len(losses) == 4
    assert runner.message_hub.get_scalar("train/loss").mean(3) == pytest.approx(sum(losses[1:]) / 3)
    assert runner.message_hub.get_scalar("val/psnr").current() == runner.val_loop.scores.metrics["psnr"]


def test_steps_copy_no_value_to_the_host_until_it_is_read():
    # A meta tensor has no values, so any read that would synchronize a GPU raises.
    optimizer = SimpleNamespace(param_groups=[{"lr": torch.ones((), device="meta")}])
    train_loop = SimpleNamespace(train_step=SimpleNamespace(optim_wrapper=SimpleNamespace(optimizer=optimizer)))
    runner = SimpleNamespace(message_hub=MessageHub("deferred"), train_loop=train_loop, iter=0, max_iters=3)
    hook = MessageHubHook()
    for step in range(3):
        hook.before_train_iter(runner, step, {})
        hook.after_train_iter(runner, step, {}, LossValues(["loss"], torch.ones(1, device="meta")))
        runner.message_hub.update_scalar("train/time", step)
        assert runner.message_hub.get_scalar("train/time").current() == step
    for key in ("train/loss", "train/lr"):
        with pytest.raises(NotImplementedError, match="meta tensor"):
            runner.message_hub.get_scalar(key).current()


def test_deferred_values_keep_their_order_and_survive_a_copy():
    runner = SimpleNamespace(message_hub=MessageHub("ordered"))
    hook = MessageHubHook()
    hook.after_train_iter(runner, 0, {}, LossValues(["loss"], torch.tensor([1.0])))
    runner.message_hub.update_scalar("train/loss", 2, count=5)
    hook.after_train_iter(runner, 1, {}, LossValues(["loss"], torch.tensor([3.0])))
    values, counts = copy.deepcopy(runner.message_hub.get_scalar("train/loss")).data
    assert (values.tolist(), counts.tolist()) == ([1, 2, 3], [1, 5, 1])
