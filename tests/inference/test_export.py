import re

import cv2
import numpy as np
import onnxruntime
import pytest
import skimage.data
import torch

import dpobs
from dpobs.assembly.config import load_config
from dpobs.cli import main
from dpobs.inference.correction import Correction
from dpobs.inference.export import export_onnx
from dpobs.io.weights import Weights, WorkingSpace, write_weights
from dpobs.registry import MODELS

TINY_BACKBONE = dict(type="NAFNet", width=4, encoder_blocks=(), middle_blocks=0, decoder_blocks=())
TINY_MODEL = dict(
    type="EndToEnd", backbone=TINY_BACKBONE, head=dict(type="ResidualHead"), reads=("left", "right", "radial")
)
FOURIER_SEGMENTER = dict(
    type="Segmenter",
    guide=dict(type="CostVolume", width=4, blocks=0, max_disparity=0.5, step=0.5, volume_widths=(2, 2), volume_depth=1),
    backbone=dict(type="FFCUNet", widths=(4, 8, 8, 8), blocks=0),
    head=dict(type="MaskHead"),
)
FENCE_PIPELINE = dict(
    type="SegmentThenInpaint",
    segmenter=FOURIER_SEGMENTER,
    inpainter=dict(type="Inpainter", backbone=TINY_BACKBONE, head=dict(type="LinearHead")),
    threshold=1e-6,  # the hole is the whole frame, so rounding cannot move its edge
)
TOLERANCE = 0.25 / 255


def write_random_weights(directory, model_config, frame_width=800, gamma=2.2):
    torch.manual_seed(0)
    path = directory / "w.safetensors"
    write_weights(
        path, Weights(model_config, WorkingSpace(frame_width, gamma), MODELS.build(model_config).state_dict())
    )
    return str(path)


def render_views(size, disparity, opacity=0.9, scene_disparity=0, flat_width=0):
    """Return (3, H, W) views of a photo behind blurred bars, with 8-bit levels. `flat_width` columns are uniform."""
    height, width = size
    photo = cv2.resize(skimage.data.astronaut(), (width, height), interpolation=cv2.INTER_AREA) / 255
    photo = cv2.GaussianBlur(photo, (0, 0), 0.5 + abs(scene_disparity) / 2)
    bars = np.tile(np.arange(width) % (12 * disparity) < 1.5 * disparity, (height, 1)).astype(float)
    bars = opacity * cv2.GaussianBlur(bars, (0, 0), 0.6 * disparity)[..., None]
    views = []
    for sign in (1, -1):
        view_opacity = np.roll(bars, sign * disparity // 2, 1)
        view = np.roll(photo, sign * scene_disparity // 2, 1) * (1 - view_opacity) + 0.8 * view_opacity
        view[:, :flat_width] = 0.5 + 0.004 * sign
        views.append(torch.from_numpy(np.rint(255 * view) / 255).permute(2, 0, 1).float())
    return views


def run_session(session, **samples):
    """Run `session` on sequences of (C, H, W) tensors, and return its outputs by name."""
    outputs = session.run(None, {name: torch.stack(tensors).numpy() for name, tensors in samples.items()})
    return {value.name: torch.from_numpy(output) for value, output in zip(session.get_outputs(), outputs, strict=True)}


def assert_sample_matches(outputs, index, expected):
    torch.testing.assert_close(outputs["restored"][index], expected.image, atol=TOLERANCE, rtol=0)
    torch.testing.assert_close(outputs["mask"][index, 0], expected.mask, atol=TOLERANCE, rtol=0)


def test_default_export_matches_the_restorer(root, tmp_path, monkeypatch, capfd, subtests):
    """One test, so that parallel workers do not repeat the export."""
    path = tmp_path / "unveil.onnx"
    with torch.backends.flags(fp32_precision="ieee"):  # makes a legacy flag that the exporter reads unreadable
        assert main(["export", "unveil", "-o", str(path)]) == 0
    assert list(tmp_path.iterdir()) == [path]
    assert b"dpobs/" not in path.read_bytes()  # no stack traces
    capfd.readouterr()
    session = onnxruntime.InferenceSession(path)
    assert capfd.readouterr().err == ""  # no warnings
    assert session.get_modelmeta().custom_metadata_map["working_width"] == "1008"

    monkeypatch.setattr(Correction, "compute_grain_loss", lambda self: None)  # the export adds no grain
    restorer = dpobs.load(device="cpu", precision="exact")
    pass_widths = []
    restorer.predictor.model.register_forward_pre_hook(lambda _, inputs: pass_widths.append(inputs[0]["left"].shape[3]))

    def compare_batch(*captures):
        """Return the last capture's result."""
        left_views, right_views = zip(*captures, strict=True)
        outputs = run_session(session, left=left_views, right=right_views)
        for index, views in enumerate(captures):
            expected = restorer(*views, axis="x")
            assert_sample_matches(outputs, index, expected)
        return expected

    size = (141, 331)
    with subtests.test("a batch with a near subject, a flat region and an obstruction"):
        near_subject = render_views(size, 4, opacity=0.5, scene_disparity=4)
        result = compare_batch(near_subject, render_views(size, 4, flat_width=200), render_views(size, 4))
        assert result.changed_fraction > 0.1
    with subtests.test("no obstruction"):
        left, _ = render_views(size, 4, opacity=0)
        behind_focus = render_views(size, 4, opacity=0, scene_disparity=-2)
        assert compare_batch(behind_focus, (left, (left * 250).round() / 255)).changed_fraction == 0
    with subtests.test("two coarser scales"):
        compare_batch(render_views((203, 402), 12))
        assert {402, 201, 100} <= set(pass_widths)
    with subtests.test("downsampled to a height of 66.5"):
        assert compare_batch(render_views((133, 2016), 6)).changed_fraction > 0.1
        assert 1008 in pass_widths
    with subtests.test("the code of the guide prints its comments"):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "demo_output").mkdir()
        for name, view in zip(("left", "right"), render_views((72, 96), 2), strict=True):
            cv2.imwrite(f"demo_output/{name}.png", (255 * view).byte().permute(1, 2, 0).numpy())
        code = "".join(
            re.findall("```python\n(.*?)```", (root / "docs/guides/deploy.md").read_text("utf-8"), re.DOTALL)
        )
        exec(code, {})
        expected_lines = re.findall(r"print\(.*# (.*)", code.replace("396, 528", "72, 96"))
        assert capfd.readouterr().out.splitlines() == expected_lines


def test_fourier_pipeline_with_a_brighter_color_image_matches_the_restorer(tmp_path):
    weights = write_random_weights(tmp_path, FENCE_PIPELINE, frame_width=160, gamma=1.0)
    summary = export_onnx(weights, tmp_path / "m.onnx", with_image=True)
    assert summary.startswith("left (N, 1, H, W), right (N, 1, H, W), image (N, 3, H, W) to restored, mask;")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    restorer = dpobs.load(weights, device="cpu", precision="exact")
    for size, zoom in (((97, 131), 1), ((150, 230), 2)):
        color_views = render_views(size, 2)
        left, right = ((view[1:2] * 200).round() / 255 for view in color_views)
        image = (torch.nn.functional.interpolate(sum(color_views)[None] / 2, scale_factor=zoom)[0] * 255).round() / 255
        expected = restorer(left, right, image, axis="x")
        assert expected.changed_fraction > 0.1
        assert_sample_matches(run_session(session, left=[left], right=[right], image=[image]), 0, expected)


def test_network_only_export_has_a_dynamic_batch_size(tmp_path):
    weights = write_random_weights(tmp_path, TINY_MODEL | {"head": dict(type="LinearHead")}, frame_width=32)
    assert main(["export", weights, "--network-only", "-o", str(tmp_path / "m.onnx")]) == 0
    model = dpobs.load(weights, device="cpu", precision="exact").predictor.model
    batch = {name: torch.rand(5, model.inputs[name], 37, 50) for name in ("left", "right")}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    outputs = run_session(session, **{name: list(values) for name, values in batch.items()})
    torch.testing.assert_close(outputs["restored"], model(batch)["restored"].clamp(0, 1), atol=1e-5, rtol=0)


def test_export_that_fails_verification_is_not_written(tmp_path, monkeypatch):
    original_run = onnxruntime.InferenceSession.run

    def run_with_offset(*arguments):
        return [output + 1e-3 for output in original_run(*arguments)]

    monkeypatch.setattr(onnxruntime.InferenceSession, "run", run_with_offset)
    with pytest.raises(dpobs.DpobsError, match="differs from PyTorch"):
        export_onnx(write_random_weights(tmp_path, TINY_MODEL), tmp_path / "m.onnx", network_only=True)
    assert not (tmp_path / "m.onnx").exists()


def test_fixed_size_encoder_is_rejected(tmp_path):
    model_config = TINY_MODEL | {"backbone": dict(type="TimmUNet", encoder="test_vit", width=4, largest_width=4)}
    with pytest.raises(dpobs.DpobsError, match="tiles of a fixed size"):
        export_onnx(write_random_weights(tmp_path, model_config), tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"channels": 2}, "channels=2 is invalid"),
        ({"with_image": True}, "only the mean of the views"),
        ({"network_only": True, "channels": 1}, "omit channels"),
    ],
)
def test_unsuitable_option_is_rejected(tmp_path, options, message):
    with pytest.raises(dpobs.DpobsError, match=message):
        export_onnx(write_random_weights(tmp_path, TINY_MODEL), tmp_path / "m.onnx", **options)


@pytest.mark.parametrize(
    ("output_name", "message"), [("m.onnx", "needs a matrix inverse"), ("w.safetensors", "ends in .onnx")]
)
def test_export_command_reports_the_cause_of_failure(tmp_path, capsys, output_name, message):
    weights = write_random_weights(tmp_path, load_config("dgunet_compact")["model"])
    assert main(["export", weights, "-o", str(tmp_path / output_name)]) == 1
    assert message in capsys.readouterr().err
