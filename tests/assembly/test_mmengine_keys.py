"""The keys of MMEngine's Runner: each works or is rejected with its replacement."""

import inspect
import re

import mmengine.runner
import pytest

from dpobs import DpobsError
from dpobs.assembly.config import load_config, merge_options, strip_paths
from dpobs.assembly.mmengine_keys import UNSUPPORTED_KEYS
from dpobs.assembly.validation import KEY_TYPES
from dpobs.cli.options import parse_config_option
from dpobs.engine.builder import build_training_components
from dpobs.registry import SCHEDULES


@pytest.fixture(scope="module")
def base_config(tiny_config):
    """The tiny config: the stages detect and remove with 1 and 2 epochs of batch size 2, and lr=2e-3."""
    return load_config(tiny_config)


@pytest.fixture
def load_statements(tiny_config, tmp_path):
    """A function that loads a config that consists of `statements` over the tiny config."""

    def load(statements, options=None):
        path = tmp_path / "custom.py"
        path.write_text(f"_base_ = {str(tiny_config)!r}\n{statements}\n")
        return load_config(path, options)

    return load


def get_suggested_settings(config, options):
    with pytest.raises(DpobsError, match="is not supported; set ") as error:
        merge_options(config, options, None)
    remedy = re.sub(r" \(.*\)$", "", str(error.value).partition("; set ")[2])
    return dict(map(parse_config_option, remedy.split(" and ")))


def test_every_key_that_the_runner_reads_is_supported_or_rejected(base_config):
    source = inspect.getsource(mmengine.runner.Runner)
    runner_keys = set(re.findall(r"(?<!\w)cfg(?:\.get\(\s*|\[)'(\w+)'", source))
    assert {"model", "auto_scale_lr", "find_unused_parameters", "efficient_conv_bn_eval"} <= runner_keys
    assert runner_keys - KEY_TYPES.keys() <= UNSUPPORTED_KEYS
    for key in UNSUPPORTED_KEYS:
        for value in (None, {}, [3]):
            with pytest.raises(DpobsError, match=f"the MMEngine key {key} is not supported; ."):
                merge_options(base_config, {key: value}, None)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (
            {"train_dataloader.batch_size": 8, "train_dataloader.num_workers": 3},
            {"stages.detect.batch_size": 8, "stages.remove.batch_size": 8, "train_cfg.workers": 3},
        ),
        ({"stages.detect": None, "train_dataloader.batch_size": 8}, {"stages.remove.batch_size": 8}),
        ({"train_cfg.max_iters": 1000}, {"stages.detect.steps": 333, "stages.remove.steps": 667}),
        (
            {"train_cfg.max_iters": 12, "optim_wrapper.accumulative_counts": 4},
            {"stages.detect.steps": 1, "stages.remove.steps": 2},
        ),
        ({"train_cfg.max_epochs": 30}, {"stages.detect.epochs": 10, "stages.remove.epochs": 20}),
        ({"train_cfg.val_interval": 1}, {"train_cfg.validations": 3}),
        ({"randomness.seed": 7}, {"seed": 7}),
        (
            {"optimizer.type": "SGD", "optimizer.lr": 1},
            {"optim_wrapper.optimizer.type": "SGD", "optim_wrapper.optimizer.lr": 1},
        ),
        (
            {"auto_scale_lr": dict(enable=True, base_batch_size=8)},
            {"stages.detect.lr_factor": 0.25, "stages.remove.lr_factor": 0.25},
        ),
    ],
)
def test_rejection_names_the_equivalent_settings(base_config, options, expected):
    assert get_suggested_settings(base_config, options) == expected


@pytest.mark.parametrize(
    ("schedulers", "expected_factors"),
    [
        (dict(type="CosineAnnealingLR", T_max=100, eta_min=2e-4), {0.5: 0.55, 1: 0.1}),
        (dict(type="PolyLR", power=2), {0.5: 0.25}),
        (dict(type="LinearLR", start_factor=1, end_factor=0.2), {0.5: 0.6}),
        (dict(type="MultiStepLR", by_epoch=False, milestones=[50, 75], gamma=0.5, end=100), {0.4: 1, 0.8: 0.25}),
        (dict(type="CosineRestartLR", periods=[10, 30], restart_weights=[1, 0.5], eta_min=0), {0.25: 0.5}),
        (dict(type="OneCycleLR", eta_max=1, div_factor=10, pct_start=0.2), {0: 0.1, 0.2: 1}),
        (
            [dict(type="LinearLR", start_factor=0.01, end=10), dict(type="CosineAnnealingLR", begin=10, end=100)],
            {0.05: 0.5, 0.55: 0.5},
        ),
    ],
)
def test_param_scheduler_is_rejected_with_an_equivalent_schedule(base_config, schedulers, expected_factors):
    config = merge_options(base_config, get_suggested_settings(base_config, {"param_scheduler": schedulers}), None)
    for stage in config["stages"].values():
        schedule = SCHEDULES.build(stage["schedule"])
        assert {progress: schedule(progress) for progress in expected_factors} == pytest.approx(expected_factors)


def test_helper_variables_are_allowed_even_if_they_resemble_keys(load_statements):
    config = load_statements(
        "save_dir = 'unused'\n"
        "train_crop = (16, 16)\n"
        "stages = dict(remove=dict(crop=train_crop))\n"
        "optimizer = dict(lr=0.5)\n"
        "optim_wrapper = dict(optimizer=optimizer)\n"
        "vis_backends = [dict(type='LocalVisBackend')]\n"
        "visualizer = dict(vis_backends=vis_backends)\n"
    )
    assert config["stages"]["remove"]["crop"] == [16, 16]
    assert config["optim_wrapper"]["optimizer"] == dict(type="ConvMuon", lr=0.5, kernel_decay=0.05)
    assert config.keys().isdisjoint({"save_dir", "train_crop", "optimizer", "vis_backends"})


def test_optimizer_of_another_type_inherits_only_the_arguments_that_it_takes(base_config, load_statements):
    config = load_statements("optim_wrapper = dict(optimizer=dict(type='AdamW', betas=(0.5, 0.6)))")
    assert config["optim_wrapper"]["optimizer"] == dict(type="AdamW", lr=2e-3, betas=[0.5, 0.6])

    def get_optimizer(config, **arguments):
        options = {f"optim_wrapper.optimizer.{name}": value for name, value in arguments.items()}
        return merge_options(config, options, None)["optim_wrapper"]["optimizer"]

    assert get_optimizer(config, type="Adam") == dict(type="Adam", lr=2e-3, betas=[0.5, 0.6])
    assert get_optimizer(config, type="SGD", lr=1) == dict(type="SGD", lr=1)
    # An explicit argument is kept, so that `build_optimizer` rejects it.
    assert get_optimizer(base_config, type="SGD", kernel_decay=1) == dict(type="SGD", lr=2e-3, kernel_decay=1)


def test_wrapper_type_sets_precision_and_a_later_option_overrides_it(base_config, load_statements):
    exact_config = load_statements("optim_wrapper = dict(type='OptimWrapper')")
    assert exact_config["train_cfg"]["precision"] == "exact"
    amp_options = {"optim_wrapper": dict(type="AmpOptimWrapper", dtype="bfloat16", loss_scale="dynamic")}
    assert merge_options(exact_config, amp_options, None) == base_config
    assert merge_options(base_config, amp_options | {"train_cfg.precision": "exact"}, None) == exact_config


def test_default_hooks_precede_custom_hooks_and_imply_their_type(load_statements):
    config = load_statements(
        "default_hooks = dict(logger=dict(interval=5), timer=None)\ncustom_hooks = [dict(type='EmptyCacheHook')]"
    )
    assert config["custom_hooks"] == [dict(type="LoggerHook", interval=5), dict(type="EmptyCacheHook")]


def test_config_of_the_guide_builds(root, photos, tmp_path):
    code_blocks = re.findall(r"```python\n(.*?)```", (root / "docs/guides/from_mmengine.md").read_text(), re.DOTALL)
    (tmp_path / "guide.py").write_text("".join(code_blocks))
    options = {"synthesis.camera.width": 400, "data.samples.val": 1}
    components = build_training_components(load_config(tmp_path / "guide.py", options, photos))
    assert [type(hook).__name__ for hook in components.custom_hooks] == [
        "IterTimerHook",
        "LoggerHook",
        "EarlyStoppingHook",
    ]
    assert components.visualizer_config["vis_backends"][-1]["type"] == "WandbVisBackend"


def test_stored_config_omits_runtime_keys(base_config):
    backend = dict(type="NeptuneVisBackend", init_kwargs=dict(api_token="example"))
    config = merge_options(base_config, {"work_dir": "runs/a", "visualizer.vis_backends": [backend]}, None)
    assert strip_paths(config) == strip_paths(base_config)
