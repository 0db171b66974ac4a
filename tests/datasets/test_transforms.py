import numpy as np
import pytest
import torch

from dpobs.datasets.transforms import DualPixelFlip, FlipAndTurn, Grain, ImageMismatch, RandomTone, TransformPipeline
from dpobs.registry import TRANSFORMS


@pytest.fixture
def color_sample(rng):
    images = {key: torch.rand(3, 4, 4) for key in ("left", "right", "image", "clean")}
    return images | {"mask": torch.ones(1, 4, 4), "rng": rng}


def test_dual_pixel_flip_preserves_disparity_sign(rng):
    left, right = torch.zeros(2, 1, 3, 9)
    left[0, 0, 5] = 1
    right[0, 0, 3] = 1
    sample = {"left": left, "right": right, "mask_left": left, "mask_right": right, "rng": rng}
    flipped = DualPixelFlip(horizontal=1.0, vertical=1.0)(sample)
    assert flipped["left"].nonzero().tolist() == [[0, 2, 5]]
    assert flipped["right"].nonzero().tolist() == [[0, 2, 3]]
    assert torch.equal(flipped["mask_left"], flipped["left"])


@pytest.mark.parametrize(("shape", "expected_count"), [((1, 2, 2), 8), ((1, 2, 3), 4)])
def test_flip_and_turn_produces_all_shape_preserving_symmetries(rng, shape, expected_count):
    image = torch.rand(shape)
    results = [FlipAndTurn()({"image": image, "clean": image, "rng": rng}) for _ in range(80)]
    assert {result["image"].shape for result in results} == {shape}
    assert len({tuple(result["clean"].flatten().tolist()) for result in results}) == expected_count


def test_random_tone_changes_images_but_not_masks(rng):
    gray = torch.full((1, 2, 2), 0.5)
    result = RandomTone(2.0)({"left": gray, "right": gray * 2, "image": gray * 1.5, "mask": gray, "rng": rng})
    np.testing.assert_allclose([result[key].mean() for key in ("left", "image", "mask")], [0.25, 0.625, 0.5], rtol=1e-5)


def test_grain_is_independent_per_view_and_shared_with_ground_truth(rng):
    gray = torch.full((3, 40, 50), 0.5)
    sample = dict.fromkeys(("left", "right", "image", "clean", "clean_left", "mask"), gray)
    noisy = Grain(chance=1, deviation=0.04)(sample | {"rng": rng})
    assert torch.equal(noisy["left"], noisy["clean_left"])
    assert torch.equal(noisy["image"], noisy["clean"])
    torch.testing.assert_close(noisy["image"], (noisy["left"] + noisy["right"]) / 2)
    assert 0.02 < (noisy["left"] - noisy["right"]).std() / 2**0.5 < 0.042
    assert torch.equal(noisy["mask"], gray)


def test_random_channels_converts_only_views_to_grayscale(color_sample):
    result = TRANSFORMS.build(dict(type="RandomChannels", grey=0, picture=1))(color_sample)
    assert torch.equal(result["left"][0], color_sample["left"][1])
    assert torch.equal(result["image"], color_sample["image"])


def test_random_channels_converts_ground_truth_to_grayscale(color_sample):
    result = TRANSFORMS.build(dict(type="RandomChannels", grey=1, picture=0))(color_sample)
    assert torch.equal(result["clean"][2], color_sample["clean"][1])


def test_as_subject_swaps_views_and_keeps_obstruction_in_target(color_sample):
    result = TRANSFORMS.build(dict(type="AsSubject", in_focus=0, behind_focus=1))(color_sample)
    assert torch.equal(result["left"], color_sample["right"])
    assert torch.equal(result["clean"], color_sample["image"])
    assert not result["mask"].any()


def test_image_mismatch_changes_tone_of_image_and_shifts_views(rng):
    ramp = torch.linspace(0.2, 0.8, 7).expand(1, 5, 7)
    sample = dict.fromkeys(("left", "right", "clean_left", "image", "clean"), ramp)
    result = ImageMismatch(chance=1, exponent=2, contrast=0, shift=1, noise=0)(sample | {"rng": rng})
    torch.testing.assert_close(result["image"], ramp**2)
    assert torch.equal(result["image"], result["clean"])
    assert torch.equal(result["left"], result["clean_left"])
    offsets = (result["left"] - ramp)[..., 1:-1]
    assert 0 < offsets.abs().max() <= 0.1  # one pixel of the ramp
    torch.testing.assert_close(offsets, offsets[..., :1].expand_as(offsets))


def test_static_and_cpu_paths_of_every_transform_agree(monkeypatch):
    configs = [
        dict(type="DualPixelFlip", vertical=0.5),
        dict(type="FlipAndTurn"),
        dict(type="RandomTone"),
        dict(type="Grain", chance=0.5),
        dict(type="RandomChannels"),
        dict(type="AsSubject", in_focus=0.3, behind_focus=0.3),
        dict(type="ImageMismatch", chance=0.5),
    ]
    pipeline = TransformPipeline(configs)
    batch = {key: torch.rand(16, 3, 6, 6) for key in ("left", "right", "image", "clean", "clean_left", "clean_right")}
    batch["mask"] = torch.rand(16, 1, 6, 6).round()
    parameters = pipeline.draw([np.random.default_rng(seed) for seed in range(16)])
    expected = pipeline.apply(batch, parameters)
    monkeypatch.setattr("torch.compiler.is_compiling", lambda: True)  # selects the path that a GPU takes
    torch.testing.assert_close(pipeline.apply(batch, parameters), expected)
    assert not torch.equal(expected["left"], batch["left"])
