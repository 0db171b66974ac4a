import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from dpobs.evaluation import PSNR, SSIM, ObstructedPSNR
from dpobs.evaluation.metrics.protocols import PROTOCOLS

GAUSSIAN_SSIM_OPTIONS = {"gaussian_weights": True, "use_sample_covariance": False}
HALF_LEVEL = np.float32(0.5)  # added to pixels so that rounding errors cannot change the DPRRN protocol's floor


@pytest.mark.parametrize("channels", [1, 3])
def test_plain_protocol_equals_scikit_image(make_inputs, pair, channels):
    restored, clean = (view[..., :channels] for view in pair)
    inputs = make_inputs(restored, clean)
    expected_ssim = structural_similarity(restored, clean, channel_axis=2, **GAUSSIAN_SSIM_OPTIONS)
    assert SSIM()(*inputs)["ssim"] == pytest.approx(expected_ssim, abs=1e-5)
    assert PSNR()(*inputs)["psnr"] == pytest.approx(peak_signal_noise_ratio(clean, restored), abs=1e-4)


def test_dprrn_protocol_equals_scikit_image_on_limited_range_luma(make_inputs, pair):
    # The protocol crops 157×115 to multiples of 8.
    inputs = make_inputs(*(view[:115, :157] + HALF_LEVEL for view in pair))
    lumas = [16 + view[:112, :152] @ np.array([0.299, 0.587, 0.114]) * 219 / 255 for view in pair]
    assert PSNR("dprrn")(*inputs)["psnr_dprrn"] == pytest.approx(peak_signal_noise_ratio(*lumas, data_range=255))
    padded_lumas = [np.pad(luma, 5) for luma in lumas]
    expected_ssim = structural_similarity(*padded_lumas, data_range=255, **GAUSSIAN_SSIM_OPTIONS)
    assert SSIM("dprrn")(*inputs)["ssim_dprrn"] == pytest.approx(expected_ssim, abs=1e-5)


def test_dprrn_protocol_raises_psnr_by_constant_offset(make_inputs, pair):
    inputs = make_inputs(*(view[..., :1] + HALF_LEVEL for view in pair))
    assert PSNR("dprrn")(*inputs)["psnr_dprrn"] - PSNR()(*inputs)["psnr"] == pytest.approx(1.32, abs=0.005)


def test_dprrn_protocol_floors_levels_like_reference_code():
    levels = torch.arange(256.0).view(1, 16, 16)
    luma = PROTOCOLS["dprrn"].preprocess(levels / 255)
    floored_levels = ((luma * 255 - 16) * 255 / 219).round()
    assert (levels - floored_levels).sum() == 63


def test_obstructed_psnr_uses_only_masked_pixels():
    mask = torch.zeros(1, 1, 10)
    mask[..., :4] = 1
    prediction = {"restored": mask * 0.1}
    sample = {"clean": torch.zeros_like(mask), "mask": mask}
    assert ObstructedPSNR()(prediction, sample) == pytest.approx({"psnr_obstructed": 20})
    assert ObstructedPSNR()(prediction, {"mask": torch.zeros_like(mask)}) == {}
