"""Imported checkpoints must reproduce the outputs of the authors' networks."""

import collections
import re

import cv2
import numpy as np
import pytest
import torch

import dpobs
from dpobs.models.discriminators import PatchDiscriminator
from dpobs.utils.modules import count_parameters
from dpobs.zoo.converters.architectures import ARCHITECTURES

# Name in the reference outputs -> name in the model's predictions.
STAGE_OUTPUTS = {"stage1": "restored_stage1", "stage2": "restored_stage2"}
ATTGAN_OUTPUTS = {"attention": "attention", "quarter": "restored_quarter", "half": "restored_half"}


class FileCreatingPayload:
    """Creates the file `marker_path` if it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return open, (str(self.marker_path), "w")


class LightningConfig(dict):
    """A dict subclass with attributes, like the config objects in a Lightning checkpoint."""

    def __init__(self):
        self["name"] = "big-lama"
        self.content = {"model": [1, 2], "cache": collections.defaultdict(dict, a={"b": 1})}


@pytest.fixture
def weights_path(tmp_path):
    return tmp_path / "imported.safetensors"


def assert_matches_reference(actual, expected):
    assert np.abs(actual.detach().numpy() - expected).max() <= 1e-4 * np.abs(expected).max()


def add_prefix(prefix, state_dict):
    return {prefix + key: tensor for key, tensor in state_dict.items()}


def wrap_as_plain(state_dict):
    return state_dict


def wrap_as_basicsr(state_dict):
    return {"params": state_dict}


def wrap_as_data_parallel(state_dict):
    return {"epoch": 250, "state_dict": add_prefix("module.", state_dict), "optimizer": {}}


def load_model(weights_path):
    return dpobs.load(weights_path, precision="exact").predictor.model


def read_rgb_chw(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., ::-1].transpose(2, 0, 1)


def test_dprrn_matches_reference(reference, cli, tmp_path, weights_path):
    state_dict, golden = reference("dprrn")
    checkpoint_path = tmp_path / "latest_net_G.pth"
    torch.save(add_prefix("module.", state_dict), checkpoint_path, _use_new_zipfile_serialization=False)
    cli("zoo", "import", "dprrn", checkpoint_path, "-o", weights_path)

    left, right = ((torch.from_numpy(golden["input"]) + 1) / 2).chunk(2, dim=1)
    outputs = load_model(weights_path)({"left": left, "right": right})
    assert_matches_reference(2 * outputs["restored"] - 1, golden["output"])
    for view in ("left", "right"):
        assert_matches_reference(2 * outputs[f"restored_{view}"] - 1, golden[view])
        assert_matches_reference(outputs[f"mask_logit_{view}"], golden[f"logit_{view}"])


def test_lama_matches_reference_and_import_executes_no_code(reference, cli, tmp_path, weights_path):
    state_dict, golden = reference("lama")
    marker_path = tmp_path / "executed"
    checkpoint = {
        "state_dict": add_prefix("generator.", state_dict) | {"discriminator.a": torch.zeros(1)},
        "hyper_parameters": LightningConfig(),
        "callbacks": {LightningConfig: FileCreatingPayload(marker_path)},
    }
    torch.save(checkpoint, tmp_path / "best.ckpt")
    cli("zoo", "import", "lama", tmp_path / "best.ckpt", "-o", weights_path)
    assert not marker_path.exists()

    model = load_model(weights_path)
    image, mask = torch.from_numpy(golden["input"]).split(3, dim=1)
    assert_matches_reference(model({"image": image + mask, "mask": mask})["generated"], golden["output"])
    assert count_parameters(model) == 50_975_875

    input_path, hole_path, output_path = (tmp_path / f"{name}.png" for name in ("input", "hole", "output"))
    pixels = (image[0].permute(1, 2, 0).numpy() * 255).round().astype(np.uint8)
    cv2.imwrite(str(input_path), pixels[..., ::-1])
    cv2.imwrite(str(hole_path), mask[0, 0].byte().numpy())
    cli("restore", input_path, "--hole", hole_path, "--model", weights_path, "-o", output_path)
    expected = np.where(mask[0].bool(), golden["output"][0] * 255, pixels.transpose(2, 0, 1))
    assert np.abs(read_rgb_chw(output_path) - expected).mean() < 0.5


@pytest.mark.parametrize(
    ("reference_name", "wrap_state_dict", "parameter_count", "auxiliary_outputs"),
    [
        ("restormer", wrap_as_basicsr, 26_126_644, {}),
        ("restormer_dp", wrap_as_basicsr, 26_132_548, {}),
        ("nafnet", wrap_as_basicsr, 29_159_715, {}),
        ("mprnet", wrap_as_data_parallel, 3_637_249, STAGE_OUTPUTS),
        ("dgunet", wrap_as_data_parallel, 3_661_912, STAGE_OUTPUTS),
        ("dgunet_plus", wrap_as_data_parallel, 12_176_107, STAGE_OUTPUTS),
        ("attgan", wrap_as_plain, 6_244_362, ATTGAN_OUTPUTS),
        ("ccn", wrap_as_plain, 12_351_171, {}),
        ("ccn_rd", wrap_as_plain, 2_549_067, {}),
    ],
)
def test_baseline_matches_reference(
    reference, cli, tmp_path, weights_path, reference_name, wrap_state_dict, parameter_count, auxiliary_outputs
):
    state_dict, golden = reference(reference_name)
    architecture = reference_name.split("_")[0]
    checkpoint_path = tmp_path / "checkpoint.pth"
    torch.save(wrap_state_dict(state_dict), checkpoint_path, _use_new_zipfile_serialization=architecture != "attgan")
    cli("zoo", "import", architecture, checkpoint_path, "-o", weights_path)
    model = load_model(weights_path)
    assert count_parameters(model) == parameter_count

    def get_golden_rgb(name):
        return golden[name][:, ::-1].copy() if architecture == "attgan" else golden[name]  # AttGAN uses BGR

    images = torch.from_numpy(get_golden_rgb("input")).split(3, dim=1)
    outputs = model(dict(zip(model.inputs, images, strict=True)), mode="loss", requested_outputs={"restored"})
    for golden_name, output_name in ({"output": "restored"} | auxiliary_outputs).items():
        assert_matches_reference(outputs[output_name], get_golden_rgb(golden_name))

    # Repeat through the command line, where a single-image model takes one file.
    input_paths = [tmp_path / f"{index}.png" for index in range(len(images))]
    for path, image in zip(input_paths, images, strict=True):
        bgr = image[0].flip(0).permute(1, 2, 0).numpy()
        cv2.imwrite(str(path), (bgr * 65535).round().astype(np.uint16))
    options = "--transfer gamma --black-level 0 --white-level 65535 --precision exact"
    cli("restore", *input_paths, "-o", tmp_path / "output.png", "--model", weights_path, *options.split())
    actual = read_rgb_chw(tmp_path / "output.png") / 65535
    expected = get_golden_rgb("output")[0].clip(0, 1)
    assert np.abs(actual - expected).max() < 1e-3 * np.abs(golden["output"]).max()


def test_patch_discriminator_matches_lama_reference(reference):
    state_dict, golden = reference("lama_disc")
    renamed = {re.sub(r"^model(\d)", r"layers.\1", key): tensor for key, tensor in state_dict.items()}
    discriminator = PatchDiscriminator().eval()
    discriminator.load_state_dict(renamed)
    assert_matches_reference(discriminator(torch.from_numpy(golden["input"]))[-1], golden["output"])
    assert count_parameters(discriminator) == 6_962_369


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_checkpoint_of_other_architecture_is_rejected(run_failing_cli, tmp_path, weights_path, architecture):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    assert "does not match" in run_failing_cli(
        "zoo", "import", architecture, tmp_path / "other.pth", "-o", weights_path
    )
    assert not weights_path.exists()


@pytest.mark.parametrize(
    ("filename", "message"), [("text.pth", "not a PyTorch checkpoint"), ("missing.pth", "No such file")]
)
def test_unreadable_checkpoint_is_rejected(run_failing_cli, tmp_path, weights_path, filename, message):
    (tmp_path / "text.pth").write_text("text")
    assert message in run_failing_cli("zoo", "import", "dprrn", tmp_path / filename, "-o", weights_path)
    assert not weights_path.exists()
