import math

import cv2
import numpy as np
import pytest
import scipy.ndimage
import timm
import torch
import torchvision

from dpobs import DpobsError
from dpobs.models.losses import (
    BCELoss,
    DiscriminatorLoss,
    FeatureMatchingLoss,
    GeneratorLoss,
    L1Loss,
    PerceptualLoss,
    R1Penalty,
)
from dpobs.models.losses.ssim import compute_ssim_map
from dpobs.registry import LOSSES


def make_image_pair(shape=(2, 3, 24, 20)):
    return torch.rand(shape), torch.rand(shape)


def compute_loss(loss_type, prediction, target, **arguments):
    loss = LOSSES.build(dict(type=loss_type, prediction="output", target="clean", **arguments))
    return loss({"output": prediction}, {"clean": target}).item()


def test_loss_is_weighted_and_broadcasts_single_channel_target():
    assert compute_loss("L1Loss", torch.zeros(1, 3, 2, 2), torch.ones(1, 1, 2, 2), weight=3) == 3


def test_missing_target_is_rejected():
    with pytest.raises(DpobsError, match="unknown target in this dataset 'mask'"):
        BCELoss("output", "mask")({"output": torch.zeros(1, 3, 2, 2)}, {"clean": torch.ones(1, 1, 2, 2)})


def test_target_is_pooled_for_smaller_side_output():
    prediction = torch.tensor([0.1, 0.001]).view(2, 1, 1, 1).expand(2, 1, 2, 2)
    checkerboard = torch.eye(2).repeat(2, 1, 2, 2)  # pools to 0.5
    assert compute_loss("MSELoss", prediction, checkerboard) == pytest.approx((0.4**2 + 0.499**2) / 2)


def test_smaller_restored_image_is_rejected():
    with pytest.raises(DpobsError, match="'restored' is 8×4, but target 'clean' is 16×8"):
        L1Loss("restored", "clean")({"restored": torch.zeros(1, 1, 4, 8)}, {"clean": torch.zeros(1, 1, 8, 16)})


def test_pointwise_losses_equal_their_formulas():
    zeros = torch.zeros(2, 1, 4, 4)
    errors = torch.tensor([0.1, 0.001]).view(2, 1, 1, 1).expand(2, 1, 4, 4)
    assert compute_loss("BCELoss", torch.zeros(1, 3, 2, 2), torch.ones(1, 1, 2, 2)) == pytest.approx(math.log(2))
    assert compute_loss("PSNRLoss", errors, zeros) == pytest.approx(-(20 + 60) / 2, abs=0.03)
    assert compute_loss("CharbonnierLoss", errors, zeros) == pytest.approx((0.100005 + 0.001414) / 2, abs=1e-6)


def test_attention_loss_thresholds_difference_to_ground_truth():
    predictions = {"attention": torch.full((1, 1, 2, 2), 0.2)}
    batch = {"image": torch.tensor([[[[31.0, 29], [0, 0]]]]) / 255, "clean": torch.zeros(1, 1, 2, 2)}
    loss = LOSSES.build(dict(type="AttentionLoss", prediction="attention"))
    assert loss(predictions, batch).item() == pytest.approx((0.8**2 + 3 * 0.2**2) / 4)


def test_ssim_loss_equals_formula_with_zero_padding():
    def compute_local_mean(values):
        return scipy.ndimage.gaussian_filter(values, 1.5, mode="constant", radius=5, axes=(2, 3))

    x = torch.rand(2, 3, 20, 31, dtype=torch.float64)
    y = x + 0.2 * torch.randn_like(x)
    mean_x = compute_local_mean(x)
    mean_y = compute_local_mean(y)
    variance_x = compute_local_mean(x * x) - mean_x**2
    variance_y = compute_local_mean(y * y) - mean_y**2
    covariance = compute_local_mean(x * y) - mean_x * mean_y
    numerator = (2 * mean_x * mean_y + 1e-4) * (2 * covariance + 9e-4)
    denominator = (mean_x**2 + mean_y**2 + 1e-4) * (variance_x + variance_y + 9e-4)
    assert compute_loss("SSIMLoss", x, y) == pytest.approx(-(numerator / denominator).mean(), abs=1e-10)


def test_ssim_passes_gradcheck():
    x, y = torch.rand(2, 1, 1, 7, 13, dtype=torch.float64)
    assert torch.autograd.gradcheck(compute_ssim_map, (x.requires_grad_(), y))


def test_laplacian_loss_equals_scipy_pyramid():
    kernel_1d = np.array([0.05, 0.25, 0.4, 0.25, 0.05])
    kernel = np.outer(kernel_1d, kernel_1d)[None, None]

    def compute_laplacian(images):
        upsampled = np.zeros_like(images)
        upsampled[..., ::2, ::2] = 4 * scipy.ndimage.correlate(images, kernel, mode="nearest")[..., ::2, ::2]
        return images - scipy.ndimage.correlate(upsampled, kernel, mode="nearest")

    prediction, target = make_image_pair()
    error = compute_laplacian(prediction.numpy()) - compute_laplacian(target.numpy())
    expected = np.sqrt(error**2 + 1e-6).mean()
    assert compute_loss("LaplacianLoss", prediction, target) == pytest.approx(expected, rel=1e-5)


def test_sobel_loss_equals_opencv():
    prediction, target = make_image_pair((1, 1, 24, 20))
    error = (prediction - target)[0, 0].double().numpy()
    expected = 0
    for kernel_size, kernel_max in ((3, 2), (7, 100), (11, 12096)):
        radius = kernel_size // 2
        for dx, dy, weight in ((1, 0, 0.03), (0, 1, 0.02)):
            response = cv2.Sobel(error, -1, dx, dy, ksize=kernel_size)[radius:-radius, radius:-radius]
            expected += ((weight * response / kernel_max) ** 2).mean() / 2
    assert compute_loss("SobelLoss", prediction, target) == pytest.approx(expected, rel=1e-4)


def test_lama_adversarial_losses_equal_their_formulas():
    def compute_mean_softplus(*values):
        return sum(math.log1p(math.exp(value)) for value in values) / len(values)

    real = torch.tensor([1.0, 2.0]).view(1, 1, 1, 2).requires_grad_()
    fake = torch.tensor([[[[0.5, -1.0]]]])
    predictions = {
        "real": real,
        "real_logits": 3 * real,
        "fake_logits": fake,
        "hole": torch.tensor([[[[1.0, 1.0, 0.0, 0.0]]]]),
        "fake_feature_0": fake,
        "real_feature_0": fake + 1,
        "fake_feature_1": fake,
        "real_feature_1": fake + 3,
    }
    expected_discriminator_loss = compute_mean_softplus(-3, -6) + compute_mean_softplus(0.5, 1)
    assert GeneratorLoss(weight=10)(predictions, {}).item() == pytest.approx(10 * compute_mean_softplus(-0.5, 1))
    assert DiscriminatorLoss()(predictions, {}).item() == pytest.approx(expected_discriminator_loss)
    assert FeatureMatchingLoss()(predictions, {}).item() == pytest.approx((1 + 9) / 2)
    assert R1Penalty()(predictions, {}).item() == pytest.approx(9 + 9)


def test_attgan_adversarial_losses_equal_their_formulas():
    predictions = {
        "fake_feature_0": torch.full((1, 1, 2, 2), 0.5),
        "real_feature_0": torch.full((1, 1, 2, 2), 0.1),
        "fake_logits": torch.tensor([0.75]).logit(),
        "attention": torch.full((1, 1, 2, 2), 0.2),
    }
    assert LOSSES.build(dict(type="MinimaxLoss"))(predictions, {}).item() == pytest.approx(np.log(0.25))
    assert LOSSES.build(dict(type="AttentionMapLoss"))(predictions, {}).item() == pytest.approx(0.09 + 0.01)


def test_adversarial_loss_requires_adversary():
    with pytest.raises(DpobsError, match="adversary"):
        GeneratorLoss()({}, {})


def test_perceptual_loss_sums_four_frozen_stages(monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **kwargs: create_model(name, **kwargs))
    loss = PerceptualLoss("output", "clean", network="resnet18").train()
    prediction, target = make_image_pair((1, 3, 64, 64))
    actual = loss({"output": prediction}, {"clean": target})

    mean, std = (torch.tensor(loss.network.default_cfg[key])[:, None, None] for key in ("mean", "std"))
    stage_features = loss.network((torch.cat([prediction, target]) - mean) / std)
    expected = sum(features.diff(dim=0).square().mean().item() for features in stage_features)
    assert [features.shape[1] for features in stage_features] == [64, 128, 256, 512]
    assert actual.item() == pytest.approx(expected, rel=1e-3)
    assert not actual.requires_grad


def test_early_vgg_loss_averages_first_four_activations(monkeypatch):
    layers = torchvision.models.vgg.make_layers(torchvision.models.vgg.cfgs["D"][:5])
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: torch.nn.ModuleDict({"features": layers}))
    prediction, target = make_image_pair()
    errors = [(layers[:end](prediction) - layers[:end](target)).square().mean().item() for end in (2, 4, 7, 9)]
    assert compute_loss("EarlyVGGLoss", prediction, target) == pytest.approx(np.mean(errors), rel=1e-4)
