"""Renaming of version 1 state-dict keys."""

import pytest

from dpobs.io.migrations import migrate_weights
from dpobs.io.weights import read_weights
from dpobs.registry import MODELS

PLAIN_UNET = dict(type="PlainUNet")
PLUGIN = dict(type="PluginComponent")


def migrate_keys(keys, version=1, **metadata):
    _, tensors = migrate_weights(version, metadata, dict.fromkeys(keys))
    return list(tensors)


def test_model_and_live_weights_are_renamed_in_order():
    keys = ["branch.backbone.rises.0.bias", "resume/optimizer/0/step", "resume/model/branch.backbone.falls.0.bias"]
    assert migrate_keys(keys, model=dict(type="Unveil", backbone=PLAIN_UNET)) == [
        "branch.backbone.upsample.0.bias",
        "resume/optimizer/0/step",
        "resume/model/branch.backbone.downsample.0.bias",
    ]


def test_current_version_is_not_migrated():
    keys = ["branch.backbone.falls.0.bias"]
    assert migrate_keys(keys, version=2, model=dict(type="Unveil", backbone=PLAIN_UNET)) == keys


@pytest.mark.parametrize(
    ("model", "renamed_path", "unchanged_path"),
    [
        (dict(type="EndToEnd", backbone=PLAIN_UNET, head=PLUGIN), "branch.backbone", "branch.head"),
        (
            dict(type="DPRRN", detector=None, remover=dict(backbone=PLAIN_UNET), fuser=dict(backbone=PLUGIN)),
            "removers.left.backbone",
            "fuser.backbone",
        ),
        (
            dict(type="Segmenter", guide=dict(type="CostVolume"), backbone=dict(type="TimmUNet")),
            "guide",
            "branch.backbone.encoder",
        ),
        (
            dict(
                type="SegmentThenInpaint",
                segmenter=dict(type="Segmenter", backbone=dict(type="FFCUNet", fusion=PLUGIN)),
            ),
            "segmenter.branch.backbone.decoder.1.0",
            "segmenter.branch.backbone.fusions.0",
        ),
        (dict(type="PluginModel", backbone=PLAIN_UNET), "branch.backbone", "refiner"),
    ],
    ids=["plugin head", "plugin backbone", "timm encoder", "plugin fusion", "plugin model"],
)
def test_only_layers_of_builtin_types_are_renamed(model, renamed_path, unchanged_path):
    keys = [f"{renamed_path}.first.weight", f"{unchanged_path}.first.weight"]
    assert migrate_keys(keys, model=model) == [f"{renamed_path}.conv1.weight", f"{unchanged_path}.first.weight"]


@pytest.mark.parametrize(("step", "expected_layer"), [(3, "judge"), (4, "classifier"), (5, "classifier")])
def test_discriminator_is_renamed_by_type_of_current_stage(step, expected_layer):
    stages = {
        "disabled": None,
        "warmup": dict(adversary=dict(discriminator=PLUGIN)),
        "restore": dict(adversary=dict(discriminator=dict(type="AttentiveDiscriminator"))),
    }
    actual = migrate_keys(
        ["resume/adversary/model/judge.1.bias"],
        recipe=dict(step=step, config=dict(stages=stages)),
        resume=dict(plan=dict(steps=[3, 2])),
    )
    assert actual == [f"resume/adversary/model/{expected_layer}.1.bias"]


def test_all_shipped_weights_load_strictly(root):
    paths = sorted(root.glob("checkpoints/*.safetensors"))
    assert paths
    for path in paths:
        weights = read_weights(path)
        MODELS.build(weights.model).load_strict(weights.tensors, path)
