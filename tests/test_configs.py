"""Contract tests over all shipped configs."""

import pytest
import torch

from dpobs.assembly.components import build_dataset, build_evaluators
from dpobs.assembly.config import list_shipped_configs, load_config
from dpobs.comparison.papers import TABLES
from dpobs.engine.optimizers import build_optimizer
from dpobs.engine.settings import TrainSettings
from dpobs.engine.stages import build_stages
from dpobs.engine.train_step import TrainStep
from dpobs.registry import MODELS
from dpobs.utils.modules import count_parameters

CPU = torch.device("cpu")
CONFIG_NAMES = list(list_shipped_configs())
COMPACT_NAMES = [name for name in CONFIG_NAMES if name.endswith("_compact")]
CPU_TRAINABLE_NAMES = [name for name in CONFIG_NAMES if name in COMPACT_NAMES or name.startswith("unveil")]

MAX_COMPACT_PARAMETERS = 600_000
MAX_UNVEIL_PARAMETERS = 8 * 2**20 // 2  # 8 MiB in float16, as shipped


def get_stage_configs(config):
    return [stage for stage in config["stages"].values() if stage is not None]


def count_config_parameters(config_name):
    with torch.device("meta"):
        return count_parameters(MODELS.build(load_config(config_name)["model"]))


def find_unresolved_loss_inputs(config):
    """Return (stage name, key) for every prediction or target that a loss reads and the model or the batch lacks."""
    for stage_config in get_stage_configs(config):
        stage_config["crop"] = (32, 32)
    stages = build_stages(config, build_dataset(config, "train"))
    fake_mode = torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True)
    with fake_mode:
        model = MODELS.build(config["model"]).eval()

    unresolved = []
    for stage in stages:
        batch = next(stage.stream.iterate_batches(0, 1, 1, CPU))
        with fake_mode:
            output_keys = set(model(batch, "loss", {loss.prediction for loss in stage.losses.values()}))
        if stage.config.adversary:
            output_keys.add("fake_logits")
        for loss in stage.losses.values():
            if loss.prediction not in output_keys:
                unresolved.append((stage.config.name, loss.prediction))
            if (target := getattr(loss, "target", "clean")) not in batch:
                unresolved.append((stage.config.name, target))
    return unresolved


@pytest.fixture
def forbid_downloads(monkeypatch):
    monkeypatch.setattr("dpobs.models.losses.perceptual.load_frozen_network", None)


@pytest.fixture
def stub_pretrained_networks(monkeypatch):
    monkeypatch.setattr("timm.create_model", lambda *_, **__: torch.nn.ModuleDict({"features": torch.nn.Sequential()}))


@pytest.mark.parametrize("name", [name for name in CONFIG_NAMES if name not in CPU_TRAINABLE_NAMES])
def test_full_size_config_builds(name, forbid_downloads):
    config = load_config(name)
    with torch.device("meta"):
        model = MODELS.build(config["model"])
    for stage_config in get_stage_configs(config):
        stage_config["losses"]["perceptual"] = None
    assert build_stages(config, build_dataset(config, "train"))
    assert build_evaluators(config)
    assert build_optimizer(model, config["optim_wrapper"])
    assert count_parameters(model) > 2_000_000


@pytest.mark.parametrize("name", CPU_TRAINABLE_NAMES)
def test_small_config_trains_all_parameters_and_restores_any_size(name, forbid_downloads):
    config = load_config(name)
    model = MODELS.build(config["model"])
    assert build_evaluators(config)
    assert count_parameters(model) <= (MAX_COMPACT_PARAMETERS if name in COMPACT_NAMES else MAX_UNVEIL_PARAMETERS)

    for stage_config in get_stage_configs(config):
        stage_config.update(batch_size=2, crop=(32, 32))
    updated_parameters = set()
    for stage in build_stages(config, build_dataset(config, "train")):
        optim_wrapper = build_optimizer(model, config["optim_wrapper"])
        train_step = TrainStep(model, stage, optim_wrapper, 2, TrainSettings("exact", tf32=False))
        losses = train_step(next(stage.stream.iterate_batches(0, 1, 2, CPU)))
        assert set(losses) >= {"loss", *stage.losses}
        updated_parameters |= set(optim_wrapper.optimizer.state)
    unused_keys = [
        key
        for key, parameter in model.named_parameters()
        if parameter.requires_grad and parameter not in updated_parameters
    ]
    # rdpd_compact trains on single frames, which have no hidden state.
    assert unused_keys == (["branch.backbone.lstm.from_hidden.weight"] if name.startswith("rdpd") else [])

    model.eval()
    for size, create_tensor in (((1, 1), torch.rand), ((37, 23), torch.rand), ((16, 16), torch.zeros)):
        outputs = model({key: create_tensor(1, channels, *size) for key, channels in model.inputs.items()})
        for output in outputs.values():
            assert output.shape[2:] == size
            assert output.isfinite().all()


@pytest.mark.parametrize("name", [name for name in CONFIG_NAMES if name not in COMPACT_NAMES])
def test_losses_of_every_stage_read_only_available_keys(name, stub_pretrained_networks):
    assert find_unresolved_loss_inputs(load_config(name)) == []


def test_unresolved_loss_inputs_are_detected_in_first_stage():
    options = {"stages.detect.losses.mask_left": {"prediction": "no_such_output", "target": "no_such_target"}}
    unresolved = find_unresolved_loss_inputs(load_config("dprrn_compact", options))
    assert unresolved == [("detect", "no_such_output"), ("detect", "no_such_target")]


@pytest.mark.parametrize("is_fence_task", [False, True])
def test_compact_configs_of_one_task_share_data_and_optimizer(is_fence_task):
    all_configs = map(load_config, COMPACT_NAMES)
    configs = [config for config in all_configs if bool(config["data"].get("picture")) == is_fence_task]
    assert len(configs) >= 10
    for config in configs:
        for key in ("synthesis", "data", "seed", "evaluators"):
            assert config[key] == configs[0][key]
        assert config["optim_wrapper"]["optimizer"]["type"] == "ConvMuon"
        assert {(stage["batch_size"], *stage["crop"]) for stage in get_stage_configs(config)} == {(4, 96, 96)}


def test_every_paper_table_row_has_full_size_and_compact_config():
    assert [len(table.list_configs(False)) for table in TABLES.values()] == [8, 3, 5, 5]
    for table in TABLES.values():
        assert {*table.list_configs(False), *table.list_configs(True)} <= set(CONFIG_NAMES)


@pytest.mark.parametrize("compact", [False, True])
def test_fence_ablations_have_matched_parameter_counts(compact):
    baseline_name = "rgb_unet_compact" if compact else "rgb_unet_pixel4"
    counts = [
        count_config_parameters(name) for name in (baseline_name, *TABLES["fence-ablation"].list_configs(compact))
    ]
    assert counts == pytest.approx([counts[-1]] * 6, rel=0.021)


def test_readme_lists_every_config_with_its_parameter_count(root):
    documented_counts = {}
    for line in (root / "configs/README.md").read_text().splitlines():
        if not line.startswith("| `"):
            continue
        prefix, _, *count_cells = (cell.strip(" `") for cell in line.strip("|").split("|"))
        names = [prefix] if prefix in CONFIG_NAMES else [f"{prefix}_pixel4", f"{prefix}_compact"]
        for name, cell in zip(names, count_cells, strict=False):
            if cell:
                documented_counts[name] = int(cell.replace(",", ""))
    assert documented_counts == {name: count_config_parameters(name) for name in CONFIG_NAMES}
