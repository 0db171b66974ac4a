import os

import numpy as np
import pytest
import torch

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.datasets.stream import TrainingStream
from dpobs.structures import Size

CPU = torch.device("cpu")
CROP = Size(32, 24)


@pytest.fixture
def dataset(tiny_config, photos):
    return build_dataset(load_config(tiny_config, data=photos), "train")


def test_sample_depends_only_on_seed_and_position(dataset):
    def load_left_views(start, batch_count, seed=0, worker_count=0):
        batches = TrainingStream(dataset, CROP, seed).iterate_batches(start, batch_count, 2, CPU, worker_count)
        return torch.cat([batch["left"] for batch in batches])

    expected = load_left_views(0, 9)
    assert len({view.numpy().tobytes() for view in expected}) == 18  # more than two epochs of 8 samples
    assert torch.equal(load_left_views(12, 3), expected[12:])
    assert torch.equal(load_left_views(0, 9, worker_count=2), expected)
    assert not torch.equal(load_left_views(0, 1, seed=1), expected[:2])


def test_workers_render_same_samples_from_preloaded_scenes(dataset, monkeypatch):
    parent_pid = os.getpid()
    read_scene = dataset.read_scene

    def read_scene_in_parent(source):
        assert os.getpid() == parent_pid
        return read_scene(source)

    monkeypatch.setattr(dataset, "read_scene", read_scene_in_parent)
    stream = TrainingStream(dataset, CROP, seed=0)
    actual = next(stream.iterate_batches(0, 1, 5, CPU, workers=1, on_cpu=True))
    expected = next(stream.iterate_batches(0, 1, 5, CPU))
    torch.testing.assert_close(actual, expected, atol=1.01 / 255, rtol=0)


def test_clip_shifts_scene_behind_static_obstruction(tiny_config, photos):
    overrides = {
        "synthesis.clear": 0,
        "synthesis.sensor": dict(_delete_=True, vignetting=0, imbalance=0, noise=0, disparity=0),
    }
    dataset = build_dataset(load_config(tiny_config, overrides, photos), "train")
    still_batch, clip_batch = TrainingStream(dataset, Size(48, 40), seed=0, clip_lengths=(1, 2)).iterate_batches(
        0, 2, 4, CPU
    )
    assert "frame" not in still_batch
    assert clip_batch["frame"].tolist() == [0, 1, 0, 1]
    for key in ("mask", "radial"):
        assert torch.equal(clip_batch[key][::2], clip_batch[key][1::2])
        assert not torch.equal(clip_batch[key][0], clip_batch[key][2])

    first_frame, second_frame = clip_batch["clean"][:2, 0]
    error_by_shift = {
        (x, y): (first_frame.roll((y, x), (0, 1)) - second_frame)[8:-8, 8:-8].abs().max()
        for x in range(-8, 9)
        for y in range(-8, 9)
    }
    assert min(error_by_shift.values()) < 1e-6 < error_by_shift[0, 0]


@pytest.mark.parametrize("is_stored", [False, True])
def test_radial_distance_is_cropped_from_full_frame(tiny_config, photos, cli, tmp_path, is_stored):
    root = photos
    if is_stored:
        root = tmp_path / "set"
        cli("synth", tiny_config, "-o", root, "--data", photos, "--count", 4)
    dataset = build_dataset(load_config(tiny_config, {"data.transforms": []}, root), "train")
    crops = next(TrainingStream(dataset, CROP, seed=0).iterate_batches(0, 1, 3, CPU))["radial"][:, 0].numpy()

    full_frame = np.hypot(np.arange(72) - 35.5, np.arange(56)[:, None] - 27.5) / np.hypot(35.5, 27.5)
    windows = np.lib.stride_tricks.sliding_window_view(full_frame, (CROP.height, CROP.width))
    assert all(np.abs(windows - crop).max((2, 3)).min() < 1e-6 for crop in crops)
    assert crops.std(0).any()


def test_echoed_batches_are_reaugmented_and_reproduced_on_resume(photos, monkeypatch):
    monkeypatch.setattr("dpobs.datasets.stream._ECHO_INTERVAL", 2)
    dataset = build_dataset(load_config("unveil", {"data.transforms": [dict(type="RandomTone")]}, photos), "train")
    stream = TrainingStream(dataset, Size(64, 64), seed=0, echoes=3)
    batches = list(stream.iterate_batches(0, 8, 3, CPU))
    repeats_first_batch = [torch.equal(batch["mask_opacity"], batches[0]["mask_opacity"]) for batch in batches]
    assert repeats_first_batch == [True, False, True, False, True, False, False, False]
    assert not torch.equal(batches[0]["left"], batches[2]["left"])
    torch.testing.assert_close(list(stream.iterate_batches(9, 5, 3, CPU)), batches[3:], atol=0, rtol=0)
