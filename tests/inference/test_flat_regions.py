import cv2
import pytest
import torch

from dpobs.inference.flat_regions import suppress_flat_regions
from dpobs.inference.predictor import Predictor

FRAME_WIDTH = 800


def create_views(scene, noise_std):
    """Return 8-bit views of `scene`, which like `noise_std` is in 8-bit levels."""
    noisy_views = {name: scene + noise_std * torch.randn_like(scene) for name in ("left", "right")}
    return {name: view.round().clamp(0, 255) / 255 for name, view in noisy_views.items()}


def compute_weights(inputs):
    return suppress_flat_regions({"residual": torch.ones_like(inputs["left"])}, inputs, FRAME_WIDTH)["residual"]


def test_no_shipped_model_changes_flat_images(root):
    paths = sorted((root / "checkpoints").glob("*.safetensors"))
    assert paths
    for path in paths:
        predictor = Predictor.load(path, "cpu", "exact")
        for gray_level, noise_std in [(128, 0), (230, 2)]:
            views = create_views(torch.full((1, 32, 40), float(gray_level)), noise_std)
            image = ((views["left"] + views["right"]) / 2).expand(predictor.model.inputs.get("image", 1), -1, -1)
            prediction = predictor(views | {"image": image})
            assert (prediction.get("restored", image) - image).abs().max() < 0.5 / 255, path.name
            assert prediction.get("mask", torch.zeros(1)).max() < 0.01, path.name


@pytest.mark.parametrize("noise_std", [0, 0.3, 2, 5])
@pytest.mark.parametrize("gray_level", [0, 3, 128, 255])
@pytest.mark.parametrize("size", [(1, 1), (300, 403)])
def test_outputs_are_suppressed_at_any_gray_level(size, gray_level, noise_std):
    assert compute_weights(create_views(torch.full((1, *size), float(gray_level)), noise_std)).max() < 0.01


def test_outputs_are_suppressed_on_jpeg_noise():
    pixels = (128 + 3 * torch.randn(240, 320, 3)).round().byte().numpy()
    _, content = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 85])
    view = torch.from_numpy(cv2.imdecode(content, cv2.IMREAD_COLOR)).permute(2, 0, 1) / 255
    assert compute_weights({"left": view}).max() < 0.01


def test_outputs_are_suppressed_despite_defective_pixels():
    scene = torch.full((1, 64, 64), 128.0)
    scene[0, 0, 20] = 255
    scene[0, 40, 40] = 0
    assert compute_weights(create_views(scene, noise_std=0)).max() < 0.01


def test_outputs_are_suppressed_under_vignetting():
    rows, columns = torch.meshgrid(torch.linspace(-1, 1, 600), torch.linspace(-1, 1, 800), indexing="ij")
    scene = 140 - 15 * (rows**2 + columns**2)
    assert compute_weights(create_views(scene[None], noise_std=1)).max() < 0.01


@pytest.mark.parametrize(("contrast", "blur_std"), [(40, 0.5), (15, 10)], ids=["thin_wire", "defocused_wire"])
def test_outputs_are_kept_only_near_obstruction_on_flat_background(contrast, blur_std):
    profile = (-0.5 * ((torch.arange(400) - 100) / blur_std) ** 2).exp()
    weights = compute_weights(create_views((200 - contrast * profile).expand(1, 64, -1), noise_std=1))
    assert (weights[..., 70:130] == 1).all()
    assert weights[..., 220:].max() < 0.01


def test_outputs_are_kept_on_faint_mesh():
    scene = torch.full((1, 160, 160), 200.0)
    scene[:, ::40] = scene[:, :, ::40] = 180
    assert (compute_weights(create_views(scene, noise_std=1)) == 1).all()


def test_outputs_are_kept_inside_flat_obstruction():
    scene = torch.full((1, 200, 200), 200.0)
    scene[:, 45:155, 45:155] = 30
    assert (compute_weights(create_views(scene, noise_std=0)) == 1).all()


def test_outputs_are_kept_on_fine_texture():
    assert (compute_weights(create_views(torch.full((1, 96, 96), 128.0), noise_std=30)) == 1).all()


def test_outputs_are_kept_for_given_hole():
    inputs = create_views(torch.zeros(1, 32, 32), noise_std=0) | {"mask": torch.ones(1, 32, 32)}
    assert (compute_weights(inputs) == 1).all()
