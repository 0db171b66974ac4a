import pytest
import torch

from dpobs import DpobsError


def make_frame(height=32):
    return {view: torch.rand(1, 1, height, 32) for view in ("left", "right")}


def test_state_carries_over_inside_clip_only_after_training_on_clips(build_model):
    model = build_model("rdpd_compact").eval()
    frames = [make_frame(), make_frame()]

    def restore_clip():
        with model.clip():
            assert model.is_stateful
            return [model(frame)["restored"] for frame in frames]

    independent_outputs = [model(frame)["restored"] for frame in frames]
    assert all(map(torch.equal, restore_clip(), independent_outputs, strict=True))

    model.train()
    restore_clip()
    model.eval()
    assert list(map(torch.equal, restore_clip(), independent_outputs, strict=True)) == [True, False]
    assert not model.is_stateful
    assert torch.equal(model(frames[1])["restored"], independent_outputs[1])


def test_frames_of_different_sizes_are_rejected_inside_clip(build_model):
    model = build_model("rdpd_compact").eval()
    with model.clip():
        model(make_frame())
        with pytest.raises(DpobsError, match="one size"):
            model(make_frame(height=64))
