"""MMEngine's stock hooks: each works or is rejected by name."""

import json
from dataclasses import replace
from types import SimpleNamespace

import mmengine.hooks
import pytest
from mmengine.registry import HOOKS

from dpobs import DpobsError
from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.entries import ComparisonEntry
from dpobs.comparison.training import train_entry
from dpobs.engine.hooks import build_hook
from dpobs.engine.training import train
from dpobs.io.weights import read_weights, write_weights

SUPPORTED_HOOKS = {"LoggerHook", "IterTimerHook", "EmptyCacheHook", "ProfilerHook", "EarlyStoppingHook"}
# No validation improves by 100 dB, so the run ends at the second validation after the first that counts.
EARLY_STOPPING_HOOK = dict(type="EarlyStoppingHook", monitor="psnr", min_delta=100, patience=2)


@pytest.fixture
def _validate_every_second_step(monkeypatch):
    monkeypatch.setattr("dpobs.engine.plan._MIN_STEPS_PER_VALIDATION", 2)


@pytest.mark.parametrize("name", sorted(set(mmengine.hooks.__all__) - SUPPORTED_HOOKS - {"Hook"}))
def test_unsupported_stock_hook_is_rejected_by_name(name):
    with pytest.raises(DpobsError, match=f"the hook {name} is not supported; ."):
        build_hook(dict(type=name))


def test_subclass_of_unsupported_hook_is_rejected():
    HOOKS.register_module(module=type("CustomEMAHook", (mmengine.hooks.EMAHook,), {}), force=True)
    with pytest.raises(DpobsError, match=r"CustomEMAHook is not supported; set train_cfg\.ema"):
        build_hook(dict(type="CustomEMAHook"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(priority="HIGHH"), "did you mean 'HIGH'"),
        (dict(priority=101), "from 0 to 100"),
        (dict(interval=0), "LoggerHook: interval must be greater than 0"),
    ],
)
def test_invalid_hook_argument_is_rejected(arguments, message):
    with pytest.raises(DpobsError, match=message):
        build_hook(dict(type="LoggerHook", **arguments))


def test_logger_timer_cache_and_profiler_hooks_work_across_a_resume(make_config, interrupt_at, tmp_path, monkeypatch):
    cache_releases = []
    monkeypatch.setattr("mmengine.hooks.empty_cache_hook.is_cuda_available", lambda: True)
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: cache_releases.append(True))
    trace_path = tmp_path / "trace.json"
    overrides = {
        "default_hooks": dict(logger=dict(interval=3), timer={}),
        "log_processor": dict(window_size=1, num_digits=2),
        "custom_hooks": [
            dict(type="StepCallbackHook"),
            dict(type="EmptyCacheHook"),
            dict(type="ProfilerHook", by_epoch=False, json_trace_path=str(trace_path)),
        ],
    }
    config = make_config(overrides)
    interrupt_at(3)
    train(config, tmp_path, iters=6)
    assert "aten::convolution" in trace_path.read_text()
    trace_path.unlink()
    runner = train(config, tmp_path, resume=True)

    assert not trace_path.exists()
    assert len(cache_releases) == 3  # two training epochs and one validation
    log = "".join(path.read_text() for path in tmp_path.glob("*/*.log"))
    assert "Iter(train) [3/6]" in log
    last_line = next(line for line in log.splitlines() if "Iter(train) [6/6]" in line)
    assert "data_time: " in last_line
    assert f" loss: {runner.message_hub.get_scalar('train/loss').current():.2f} " in last_line
    lines = [line for path in tmp_path.glob("*/vis_data/scalars.json") for line in path.read_text().splitlines()]
    assert [record["step"] for record in map(json.loads, lines) if "psnr" in record] == [6]


@pytest.mark.usefixtures("_validate_every_second_step")
def test_early_stopping_counts_the_last_stage_across_a_resume_and_finishes_the_run(
    cli, tiny_config, make_config, interrupt_at, tmp_path
):
    hooks = [dict(type="StepCallbackHook"), EARLY_STOPPING_HOOK]
    overrides = {"custom_hooks": hooks, "data.samples.val": 1, "train_cfg.pictures": 0}
    interrupt_at(8)
    assert not train(make_config(overrides), tmp_path).train_loop.is_finished
    options = [f"{key}={value}" for key, value in overrides.items()]
    for _ in range(2):  # the second resume has nothing to do
        output = cli("train", tiny_config, "--work-dir", tmp_path, "--resume", "--cfg-options", *options)
        assert "finished early, after step 10 of 12" in output  # the last stage is validated at 6, 8 and 10
    assert (tmp_path / "best.safetensors").is_file()


@pytest.mark.parametrize(
    ("rule", "lower_is_better", "expected_count"), [(None, ["error"], 0), (None, [], 2), ("greater", ["error"], 2)]
)
def test_early_stopping_takes_the_default_rule_from_the_evaluator(rule, lower_is_better, expected_count):
    hook = build_hook(dict(type="EarlyStoppingHook", monitor="error", rule=rule))
    runner = SimpleNamespace(
        train_loop=SimpleNamespace(is_model_complete=True),
        val_loop=SimpleNamespace(scores=SimpleNamespace(lower_is_better=lower_is_better)),
    )
    for value in (3, 2, 1):
        hook.after_val_epoch(runner, {"error": value})
    assert hook.wait_count == expected_count


def test_compare_continues_with_the_weights_of_a_run_that_stopped_early(make_config, tmp_path):
    hook = dict(type="EarlyStoppingHook", monitor="psnr", stopping_threshold=0)
    entry = ComparisonEntry("stopped", config=make_config({"custom_hooks": [hook]}))
    trained = train_entry(entry, TrainingBudget(steps=1), tmp_path, "cpu")
    assert read_weights(tmp_path / "latest.safetensors").resume["stop_training"]
    assert (trained.failures, trained.recipe["step"]) == ((), 1)


def test_checkpoint_of_a_run_with_an_unsupported_hook_resumes_without_it(make_config, tiny_run, tmp_path):
    checkpoint = read_weights(tiny_run / "latest.safetensors")
    stored_config = checkpoint.recipe["config"] | {"custom_hooks": [dict(type="CheckpointHook")]}
    recipe = checkpoint.recipe | {"config": stored_config}
    write_weights(tmp_path / "latest.safetensors", replace(checkpoint, recipe=recipe))
    assert train(make_config({"custom_hooks": []}), tmp_path, resume=True).train_loop.is_finished
