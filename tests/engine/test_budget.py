"""Ending a run on its time budget. The clock is simulated."""

from types import SimpleNamespace

import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from dpobs.engine.budget import BudgetController
from dpobs.engine.plan import Plan
from dpobs.engine.training import train
from dpobs.io.weights import read_weights


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    for module in ("budget", "loops"):
        monkeypatch.setattr(f"dpobs.engine.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def simulate_run(clock, plan, get_step_seconds, startup_seconds=0.0, validation_seconds=0.0):
    controller = BudgetController(plan.budget)
    completed_steps = 0
    for stage_index in range(len(plan.steps)):
        controller.start_stage()
        clock.now += startup_seconds
        step = 0
        while step < plan.steps[stage_index]:
            clock.now += get_step_seconds(stage_index)
            step += 1
            completed_steps += 1
            plan = controller.correct_plan(plan, stage_index, step)
            if plan.is_validation_step(completed_steps):
                clock.now += validation_seconds
                controller.record_validation(validation_seconds)
    return plan


def test_accurate_plan_is_not_changed(clock):
    plan = Plan([1000, 2000], [1, 1], [0.1, 0.25], validations=1, budget=600)
    assert simulate_run(clock, plan, lambda stage_index: plan.costs[stage_index]) == plan


@pytest.mark.parametrize("speedup", [0.5, 1, 8])
def test_run_ends_on_budget_despite_compilation_and_wrong_probe(clock, speedup):
    plan = Plan([1000, 2000], [1, 1], [0.1, 0.25], validations=5, budget=600, validation_seconds=2)
    final_plan = simulate_run(clock, plan, lambda stage_index: plan.costs[stage_index] / speedup, 70, 6)
    assert clock.now == pytest.approx(600, rel=0.02)
    assert final_plan.steps[1] / final_plan.steps[0] == pytest.approx(2, rel=0.1)


def test_run_ends_on_budget_when_the_machine_slows_down(clock):
    simulate_run(clock, Plan([6000], [1], [0.1], 1, budget=600), lambda _: 0.1 if clock.now < 300 else 0.17)
    assert clock.now == pytest.approx(600, rel=0.02)


def test_training_follows_and_stores_the_corrected_plan(clock, make_config, tmp_path, monkeypatch):
    @HOOKS.register_module(force=True)
    class AdvanceClockHook(Hook):
        def after_train_iter(self, runner, batch_idx, data_batch, outputs):
            clock.now += 2

    monkeypatch.setattr("dpobs.engine.plan._measure_step_seconds", lambda *_: 4.0)  # half the true speed
    config = make_config({"stages.detect": None, "custom_hooks": [dict(type="AdvanceClockHook")]})
    runner = train(config, tmp_path, budget=60)
    assert runner.train_loop.is_finished
    assert clock.now == pytest.approx(60, abs=2)
    assert read_weights(tmp_path / "latest.safetensors").recipe["steps"] == runner.iter
