"""The compiled step, and the step that reads nothing back from its device."""

import contextlib
import copy

import pytest
import torch

from dpobs.assembly.components import build_dataset, build_model
from dpobs.assembly.config import load_config
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import DivergedError, build_stages
from dpobs.engine.train_step import TrainStep

CPU = torch.device("cpu")
SMALL_UNVEIL = {"model.backbone": dict(widths=(8, 8), blocks=(1, 1)), "synthesis.camera.width": 400}
OPTIMIZER_TYPES = ["ConvMuon", "RAdam", "WaitingRAdam", "AdamW"]


def build_last_stage(config):
    """Return the model, the last stage and three batches of `config`, at a small size."""
    config["train_cfg"]["layer_cache"] = None
    for stage in filter(None, config["stages"].values()):
        stage.update(batch_size=2, crop=(32, 32), schedule=dict(type="CosineDecay"))
    stage = build_stages(config, build_dataset(config, "train"))[-1]
    return build_model(config), stage, list(stage.stream.iterate_batches(0, 3, 2, CPU))


def build_step(model, stage, optimizer, compile_options=None):
    optim_wrapper = build_optimizer(model, dict(optimizer=optimizer, clip_grad=dict(max_norm=1)))
    return TrainStep(model, stage, optim_wrapper, 2, TrainSettings("exact"), compile_options)


def run_steps(train_step, batches):
    losses = []
    for index, batch in enumerate(batches):
        train_step.set_progress(index / len(batches))
        losses.append(train_step(batch))
    return losses


@pytest.fixture(scope="module")
def unveil_stage(photos):
    return build_last_stage(load_config("unveil_compact", SMALL_UNVEIL | {"synthesis.region": (64, 64)}, photos))


@pytest.fixture
def capturable_on_any_device(monkeypatch):
    """PyTorch restricts `capturable` to accelerators, although its code for it runs anywhere."""
    for module in ("adam", "radam"):
        patched = __import__(f"torch.optim.{module}", fromlist=[module])
        monkeypatch.setattr(patched, "_get_capturable_supported_devices", lambda **_: ["cpu", "meta"])


@pytest.mark.parametrize("model_name", ["unveil", "dprrn"])
def test_compiled_step_is_one_graph_and_matches_eager_step(model_name, unveil_stage, make_config):
    model, stage, batches = unveil_stage if model_name == "unveil" else build_last_stage(make_config())
    optimizer = dict(type="SGD", lr=0.1)
    eager_model, compiled_model = copy.deepcopy(model), copy.deepcopy(model)
    expected = run_steps(build_step(eager_model, stage, optimizer), batches)
    with torch._dynamo.config.patch(error_on_recompile=True):
        options = dict(backend="aot_eager", fullgraph=True)
        actual = run_steps(build_step(compiled_model, stage, optimizer, options), batches)
    assert [dict(losses) for losses in actual] == [pytest.approx(dict(losses), rel=1e-3) for losses in expected]
    torch.testing.assert_close(compiled_model.state_dict(), eager_model.state_dict(), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("optimizer_type", OPTIMIZER_TYPES)
def test_capturable_step_runs_on_meta_device(unveil_stage, capturable_on_any_device, monkeypatch, optimizer_type):
    monkeypatch.setattr("torch.autocast", lambda *_, **__: contextlib.nullcontext())  # it rejects the meta device
    model, stage, batches = unveil_stage
    train_step = build_step(copy.deepcopy(model).to("meta"), stage, dict(type=optimizer_type, lr=0.01, capturable=True))
    losses = run_steps(train_step, [{key: values.to("meta") for key, values in batch.items()} for batch in batches])
    assert losses[-1].tensor.is_meta
    assert list(losses[-1]) == ["loss", "pixels", "opacity"]


@pytest.mark.parametrize("optimizer_type", OPTIMIZER_TYPES)
def test_capturable_step_matches_ordinary_step(unveil_stage, capturable_on_any_device, optimizer_type):
    model, stage, batches = unveil_stage
    trained = {}
    for capturable in (False, True):
        trained[capturable] = copy.deepcopy(model)
        optimizer = dict(type=optimizer_type, lr=0.003, capturable=capturable)
        run_steps(build_step(trained[capturable], stage, optimizer), batches * 3)
    assert not torch.equal(trained[True].branch.head.conv.weight, model.branch.head.conv.weight)
    torch.testing.assert_close(trained[True].state_dict(), trained[False].state_dict(), atol=3e-4, rtol=0)


@pytest.mark.parametrize("optimizer_type", OPTIMIZER_TYPES)
def test_non_finite_loss_freezes_weights_until_it_is_read(unveil_stage, capturable_on_any_device, optimizer_type):
    model, stage, batches = unveil_stage
    model = copy.deepcopy(model)
    train_step = build_step(model, stage, dict(type=optimizer_type, lr=0.01, capturable=True))
    run_steps(train_step, batches * 2)
    train_step.raise_if_diverged()
    expected = copy.deepcopy(model.state_dict())
    run_steps(train_step, [batches[0] | {"clean": batches[0]["clean"] * torch.nan}, batches[1]])
    torch.testing.assert_close(model.state_dict(), expected, atol=0, rtol=0)
    with pytest.raises(DivergedError):
        train_step.raise_if_diverged()
