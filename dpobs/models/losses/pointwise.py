"""Pixel-wise losses."""

import torch.nn.functional as F
from torch import Tensor

from dpobs.models.losses.base import Loss, Term
from dpobs.registry import LOSSES
from dpobs.structures import Sample

_CHARBONNIER_EPSILON_SQUARED = 1e-6


@LOSSES.register_module()
class BCELoss(Loss):
    """Binary cross entropy between logits and a mask."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(prediction, target)


@LOSSES.register_module()
class OpacityLoss(BCELoss):
    """Binary cross entropy against the blurred opacity. Stored datasets lack `mask_opacity` and use `target`."""

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        if "mask_opacity" in batch:
            batch = batch | {self.target: batch["mask_opacity"]}
        return super().measure(predictions, batch)


@LOSSES.register_module()
class L1Loss(Loss):
    """Mean absolute error."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        return F.l1_loss(prediction, target)


@LOSSES.register_module()
class MSELoss(Loss):
    """Mean squared error."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(prediction, target)


@LOSSES.register_module()
class CharbonnierLoss(Loss):
    """A smooth L1 loss: the mean of sqrt(error² + ε²) with ε = 0.001."""

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        return ((prediction - target).square() + _CHARBONNIER_EPSILON_SQUARED).sqrt().mean()


@LOSSES.register_module()
class PSNRLoss(Loss):
    """Negative PSNR in dB, averaged over the samples, as in NAFNet.

    Args:
        prediction, target, weight: See `Loss`.
        floor: Added to each sample's MSE. A larger value keeps nearly clean samples from dominating the gradient.
    """

    def __init__(self, prediction: str, target: str, weight: float = 1.0, floor: float = 1e-8) -> None:
        super().__init__(prediction, target, weight)
        self.floor = floor

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        sample_mse = (prediction - target).square().mean((1, 2, 3))
        return 10 * (sample_mse + self.floor).log10().mean()


@LOSSES.register_module()
class AttentionLoss(Term):
    """AttGAN's attention loss: the MSE between an attention map and the thresholded difference to the ground truth.

    Args:
        prediction, weight: See `Term`.
        threshold: The target is 1 where the channel mean of |image - clean| exceeds this value, and 0 elsewhere.
    """

    def __init__(self, prediction: str, weight: float = 1.0, threshold: float = 30 / 255) -> None:
        super().__init__(prediction, weight)
        self.threshold = threshold

    def measure(self, predictions: Sample, batch: Sample) -> Tensor:
        difference = (batch["image"] - batch["clean"]).abs().mean(1, keepdim=True)
        return F.mse_loss(predictions[self.prediction], (difference > self.threshold).float())
