import pytest
import torch

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.inference import memory_budget
from dpobs.inference.memory_budget import MemoryBudget
from dpobs.inference.predictor import Predictor
from dpobs.inference.tiling import TiledBranch
from dpobs.io.weights import WorkingSpace
from dpobs.models.restorers import Branch
from dpobs.registry import MODELS

SMALLEST_TILE_MAX_SIDE = 384 + 32


def force_smallest_tiles(monkeypatch, **max_untiled_bytes):
    monkeypatch.setattr(memory_budget, "_MAX_UNTILED_BYTES", max_untiled_bytes)
    monkeypatch.setattr(memory_budget, "_TILE_BYTES", 0)
    monkeypatch.setattr(memory_budget, "_BRANCH_TILE_BYTES", 0)


def create_random_sample(model):
    return {name: torch.rand(channels, 392, 768) for name, channels in model.inputs.items()}


@pytest.mark.parametrize("model", ["unveil", "dprrn_compact"])
def test_frame_over_budget_is_tiled_and_matches_untiled(monkeypatch, model):
    config = load_config("dprrn_pixel4", {"synthesis.region": (768, 392), "synthesis.synthesizer.radius_mm": 3})
    sample = build_dataset(config, "test")[0]
    predictor = dpobs.load(model, precision="exact").predictor
    untiled = predictor(sample)["restored"]

    force_smallest_tiles(monkeypatch, exact=1e8)
    input_widths = []
    for module in predictor.model.modules():
        if isinstance(module, Branch):
            module.backbone.register_forward_pre_hook(lambda _, inputs: input_widths.append(inputs[0].shape[3]))
    tiled = predictor(sample)["restored"]
    assert compute_psnr(tiled - untiled) > 60  # with per-tile statistics, DPRRN would reach only 45 dB
    assert max(input_widths) <= SMALLEST_TILE_MAX_SIDE


def test_model_that_tiles_inexactly_uses_the_exact_budget_at_working_scale(monkeypatch):
    predictor = dpobs.load("fence_pipeline_compact").predictor
    force_smallest_tiles(monkeypatch, fast=0, exact=8e9)
    input_widths = []
    predictor.model.register_forward_pre_hook(lambda _, inputs: input_widths.append(inputs[0]["left"].shape[3]))
    sample = create_random_sample(predictor.model)
    predictor.predict_correction(sample)
    assert input_widths[-1] == 768
    predictor.predict_correction(sample, scale=1)
    assert input_widths[-1] <= SMALLEST_TILE_MAX_SIDE


def test_planning_does_not_modify_the_model():
    model = dpobs.load("dprrn_compact", precision="exact").predictor.model
    modules_before = list(model.modules())
    plan = MemoryBudget(model, "exact").plan_frame((1512, 2016), at_working_scale=True)
    assert sum(isinstance(module, TiledBranch) for module in plan.model.modules()) == 5
    assert list(model.modules()) == modules_before
    assert not any("forward" in vars(module) for module in model.modules())


def test_tiles_receive_radial_distance_of_the_whole_frame(monkeypatch):
    backbone = dict(type="NAFNet", width=4, encoder_blocks=(), middle_blocks=0, decoder_blocks=())
    config = dict(type="EndToEnd", backbone=backbone, head=dict(type="ResidualHead"), reads=("left", "right", "radial"))
    predictor = Predictor(MODELS.build(config), WorkingSpace(800, 2.2), "exact")
    force_smallest_tiles(monkeypatch, exact=0)
    radial_maps = []
    predictor.model.register_forward_pre_hook(lambda _, inputs: radial_maps.append(inputs[0]["radial"][0, 0]))
    sample = create_random_sample(predictor.model)
    predictor({"left": sample["left"], "right": sample["right"], "image": sample["left"]})
    last_tile = radial_maps[-1]
    assert last_tile.shape[1] <= SMALLEST_TILE_MAX_SIDE
    assert last_tile[-1, -1] == pytest.approx(1)  # the corner of the frame
    assert last_tile[0, 0] < 0.2  # near the center of the frame, although it is a corner of the tile
