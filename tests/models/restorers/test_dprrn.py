import pytest
import torch

from dpobs.utils.modules import count_parameters

VIEWS = ("left", "right")


def test_parameter_counts(build_model):
    with torch.device("meta"):
        assert count_parameters(build_model("dprrn_released")) == 19_480_779
        assert count_parameters(build_model("dprrn_pixel4")) == 19_473_605
        assert count_parameters(build_model("dprrn_no_detection_pixel4")) < 19_473_605 - 2 * 2_400_000
        assert count_parameters(build_model("dprrn_compact")) <= 600_000


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("size", [(1, 1), (7, 13), (37, 16)])
def test_outputs_have_input_size(build_model, channels, size):
    model = build_model("dprrn_compact", channels=channels).eval()
    outputs = model({view: torch.rand(2, channels, *size) for view in VIEWS})
    assert outputs["restored"].shape == (2, channels, *size)
    assert outputs["mask"].shape == (2, 1, *size)
    assert (model.size_multiple, model.tiles_exactly) == (8, False)


def test_removal_is_skipped_only_in_loss_mode_when_only_masks_are_requested(build_model):
    model = build_model("dprrn_compact")
    batch = {view: torch.rand(2, 1, 16, 16) for view in VIEWS}
    assert "restored" not in model(batch, "loss", {"mask_logit_left"})
    assert "restored" in model(batch, "predict", {"mask_logit_left"})


def test_grayscale_model_restores_color_channels_with_shared_mask(build_model):
    model = build_model("dprrn_compact").eval()
    grayscale_batch = {view: torch.rand(1, 1, 16, 24) for view in VIEWS}
    expected = model(grayscale_batch)
    actual = model({view: tensor.repeat(1, 3, 1, 1) for view, tensor in grayscale_batch.items()})
    torch.testing.assert_close(actual["mask"], expected["mask"])
    torch.testing.assert_close(actual["restored"], expected["restored"].repeat(1, 3, 1, 1))
