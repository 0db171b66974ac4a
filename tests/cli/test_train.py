"""`dpobs train`, and the scripts in tools/ that wrap it and `dpobs test`."""

import subprocess
import sys

import pytest

from dpobs.io.weights import read_weights


def test_tool_scripts_train_on_a_stored_dataset_and_evaluate_the_best_weights(cli, root, tiny_config, tmp_path):
    cli("synth", tiny_config, "-o", tmp_path / "dataset", "--count", 6)

    def run_tool(name, *arguments):
        command = [sys.executable, root / f"tools/{name}.py", tiny_config, "--data", "dataset", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    assert "step 3/3" in run_tool("train", "--iters", "3", "--cfg-options", "stages.remove.batch_size=3")
    assert (tmp_path / "work_dirs/tiny/best.safetensors").is_file()
    assert "1 stored synthetic samples" in run_tool("test")


def test_flags_override_the_config_and_its_runtime_keys_apply(cli, tiny_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "custom.py").write_text(
        f"_base_ = {str(tiny_config)!r}\n"
        "experiment_name = 'trial'\n"
        "work_dir = f'runs/{experiment_name}'\n"
        "optim_wrapper = dict(type='OptimWrapper', optimizer=dict(type='AdamW'))\n"
        "seed, resume, log_level = 1, True, 'WARNING'\n"
    )
    for _ in range(2):  # without resume=True, the second would find the work directory occupied
        output = cli("train", "custom.py", "--iters", 1, "--amp", "--seed", 5, "--launcher", "none")
        assert " - INFO - " not in output
    stored_config = read_weights(tmp_path / "runs/trial/best.safetensors").recipe["config"]
    assert (stored_config["seed"], stored_config["train_cfg"]["precision"]) == (5, "fast")
    assert "psnr" in cli("test", "custom.py")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--data nowhere", "nowhere: no such directory"),
        ("--data .", "contains no photos"),
        ("--budget 20", "with a unit"),
        ("--cfg-options modle.channels=3", "did you mean 'model'"),
        ("--cfg-options stages.remove.batchsize=3", "did you mean 'batch_size'"),
        ("--cfg-options stages.remove.crop=96", "stages.remove: Stage's crop is 96; give a list"),
        ("--cfg-options stages.remove.losses.fused.prediction=restord", "did you mean 'restored'"),
        ("--cfg-options synthesis.blend=gama", "did you mean 'gamma'"),
        ("--cfg-options data.colour=true", "model is grayscale but the data is color"),
        ("--cfg-options optim_wrapper.optimizer.rate=1", "rate"),
        ("--cfg-options data.colour=no", "give True or False"),
        ("--cfg-options data=None", "give a dict"),
        ("--cfg-options synthesis.camera=canon", "give a dict"),
        ("--cfg-options synthesis.camera.width=big", "give an integer"),
        ("--cfg-options stages.remove=3", "give a dict"),
        ("--cfg-options stages.remvoe.epochs=3", "stages.remvoe"),
        ("--cfg-options optim_wrapper.optimizer.type=Adamw", "did you mean 'Adam"),
        ("--cfg-options optim_wrapper.optimizer.type=LBFGS", "LBFGS is not supported"),
        ("--cfg-options optim_wrapper.accumulative_counts=0", "accumulative_counts must be greater than 0"),
        ("--cfg-options optim_wrapper.type=ApexOptimWrapper", "unknown optim_wrapper.type"),
        ("--cfg-options optim_wrapper.dtype=float16", "mixed precision is bfloat16"),
        ("--cfg-options stages.remove.schedule={'_delete_':1,'type':'StepDecay','milestones':[50]}", "fractions"),
        ("--cfg-options env_cfg.mp_cfg.start_method=fork", "did you mean 'mp_start_method'"),
        ("--cfg-options visualizer.vis_backends=[{'type':'WandBVisBackend'}]", "did you mean 'WandbVisBackend'"),
        ("--cfg-options visualizer.vis_backend=[]", "did you mean 'vis_backends'"),
        ("--cfg-options log_processor.window_size=5", "add default_hooks.logger"),
        ("--cfg-options custom_hooks=[{'type':'EarlyStoppingHook','monitor':'pnsr'}]", "did you mean 'psnr'"),
        ("--launcher pytorch", "start the run with torchrun"),
        ("--cfg-options optim_wrapper.clip_grad.max_nrom=4", "did you mean 'max_norm'"),
        ("--cfg-options optim_wrapper.paramwise_cfg.custom_keys.fusr.lr_mult=0", "did you mean 'fuser'"),
        ("--cfg-options custom_hooks=[{'type':'Absent'}]", "unknown hook 'Absent'"),
        ("--cfg-options train_cfg.select_by=pnsr", "did you mean 'psnr'"),
    ],
)
def test_invalid_option_fails_before_the_first_step(
    run_failing_cli, tiny_config, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert message in run_failing_cli("train", tiny_config, *arguments.split())
    assert not list(tmp_path.rglob("*.safetensors"))
