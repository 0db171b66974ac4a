"""Agreement of rendering, training and inference between the GPU and the CPU."""

import pytest
import torch

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import list_shipped_configs, load_config
from dpobs.datasets.stream import TrainingStream
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import build_stages
from dpobs.engine.train_step import TrainStep
from dpobs.engine.training import train
from dpobs.io.weights import read_weights
from dpobs.registry import MODELS
from dpobs.structures import Size

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a GPU")

CPU = torch.device("cpu")
GPU = torch.device("cuda")


def compute_psnr(actual, expected):
    mean_squared_error = (actual.cpu() - expected.cpu()).square().mean()
    return float(-10 * (mean_squared_error + 1e-12).log10())


@pytest.mark.parametrize("config_name", ["unveil_gpu", "dprrn_pixel4", "fence_pipeline_pixel4"])
def test_gpu_and_worker_rendering_match_cpu(config_name):
    stream = TrainingStream(build_dataset(load_config(config_name), "train"), Size(128, 96), 0)
    (expected,) = stream.iterate_batches(0, 1, 24, CPU)
    for render_on_cpu in (False, True):
        (actual,) = stream.iterate_batches(0, 1, 24, GPU, 1, render_on_cpu)
        for key in expected:
            assert actual[key].is_cuda
            assert compute_psnr(actual[key], expected[key]) > (35 if "mask" in key else 50)


@pytest.mark.parametrize("config_name", [name for name in list_shipped_configs() if name.endswith("_compact")])
def test_train_step_losses_match_cpu(config_name):
    config = load_config(config_name)
    stage = build_stages(config, build_dataset(config, "train"))[-1]
    batch = next(stage.stream.iterate_batches(0, 1, 4, CPU))

    def run_step(device, precision):
        torch.manual_seed(0)
        model = MODELS.build(config["model"]).to(device)
        train_step = TrainStep(
            model, stage, build_optimizer(model, config["optim_wrapper"]), 4, TrainSettings(precision, tf32=False)
        )
        return train_step({key: tensor.to(device) for key, tensor in batch.items()})

    expected = run_step(CPU, "exact")
    assert run_step(GPU, "exact") == pytest.approx(expected, rel=1e-3, abs=1e-4)
    assert run_step(GPU, "fast") == pytest.approx(expected, rel=0.05, abs=0.01)


@pytest.mark.parametrize("model_name", ["unveil", "dprrn_compact", "fence_pipeline_compact"])
def test_zoo_model_output_matches_cpu(model_name):
    sample = build_dataset(load_config(model_name), "val")[0]
    inputs = [sample["left"], sample["right"]]
    if model_name.startswith("fence"):
        inputs.append(sample["image"])
    expected = dpobs.load(model_name, device="cpu", precision="exact")(*inputs).image
    for precision, min_psnr in (("exact", 70), ("fast", 45)):
        actual = dpobs.load(model_name, precision=precision)(*(tensor.cuda() for tensor in inputs)).image
        assert actual.is_cuda
        assert compute_psnr(actual, expected) > min_psnr


@pytest.mark.parametrize(("start_device", "resume_device"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_run_resumes_on_different_device(tiny_fence_config, photos, tmp_path, monkeypatch, start_device, resume_device):
    def stop_after_sixth_step(self, runner, **_):
        if runner.iter == 5:
            runner.train_loop.request_stop()

    config = load_config(tiny_fence_config, {"train_cfg.workers": 0}, photos)
    monkeypatch.setattr("dpobs.engine.hooks.SafetensorsCheckpointHook.before_train_iter", stop_after_sixth_step)
    assert train(config, tmp_path, device=start_device).iter == 6
    assert train(config, tmp_path, device=resume_device, resume=True).iter == 8
    hardware = read_weights(tmp_path / "latest.safetensors").recipe["hardware"]
    assert ("CPU" in hardware) == (resume_device == "cpu")


def test_layer_cache_matches_cpu():
    config = load_config(
        "unveil_long", {"stages.long.crop": (96, 64), "train_cfg.layer_cache": dict(depth=1, margin=8)}
    )
    (stage,) = build_stages(config, build_dataset(config, "train"))
    (expected,) = stage.stream.iterate_batches(0, 1, 16, CPU)
    (actual,) = stage.stream.iterate_batches(0, 1, 16, GPU, 2)
    for key in expected:
        assert compute_psnr(actual[key], expected[key]) > (35 if "mask" in key else 50)


def test_cuda_graph_matches_eager_adversarial_training(tiny_fence_config, photos, tmp_path):
    weights = []
    for compile_option in (False, dict(disable=True)):  # the latter captures the graph without compiling
        overrides = {
            "compile": compile_option,
            "train_cfg": dict(workers=0, tf32=False, precision="exact"),
            "optim_wrapper.optimizer.lr": 1e-4,
            "stages.segment.freeze_norms": 0.5,
        }
        runner = train(load_config(tiny_fence_config, overrides, photos), tmp_path / str(len(weights)), iters=16)
        weights.append(torch.nn.utils.parameters_to_vector(runner.model.parameters()).detach())
    assert (weights[0] - weights[1]).abs().mean() < 2e-5  # the weights themselves move by about 5e-4


def test_step_does_not_synchronize():
    config = load_config("unveil_compact")
    (stage,) = build_stages(config, build_dataset(config, "train"))
    model = MODELS.build(config["model"]).to(GPU)
    train_step = TrainStep(model, stage, build_optimizer(model, config["optim_wrapper"]), 4, TrainSettings())
    batches = stage.stream.iterate_batches(0, 3, 4, GPU)
    train_step(next(batches))
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [train_step(batch) for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1]["loss"] < 0
