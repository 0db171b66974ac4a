"""Perceptual losses, which compare the features of a pretrained network."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.models.losses.base import Loss
from dpobs.models.pretrained import VGG16_MODEL_NAME, load_frozen_network
from dpobs.registry import LOSSES

_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_STD = (0.229, 0.224, 0.225)
_VGG_STAGE_BOUNDARIES = (0, 2, 4, 7, 9)  # layer indices; the stages end with relu1_1, relu1_2, relu2_1 and relu2_2


@LOSSES.register_module()
class PerceptualLoss(Loss):
    """The MSE of features, summed over the last four stages of a timm network.

    Args:
        prediction, target, weight: See `Loss`.
        network: The timm model name. The first use downloads its weights.
    """

    def __init__(self, prediction: str, target: str, weight: float = 1.0, network: str = "resnet50.tv_in1k") -> None:
        super().__init__(prediction, target, weight)
        self.network = load_frozen_network(network, features_only=True, out_indices=(-4, -3, -2, -1))
        self.statistics = nn.Buffer(torch.tensor([_IMAGENET_MEAN, _IMAGENET_STD])[..., None, None], persistent=False)

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        self.network.eval()  # `train()` on this module also switches the network's BatchNorm layers
        mean, std = self.statistics.unbind()
        prediction_features = self.network((prediction - mean) / std)
        target_features = self.network((target - mean) / std)
        stage_losses = [F.mse_loss(*pair) for pair in zip(prediction_features, target_features, strict=True)]
        return torch.stack(stage_losses).sum()


@LOSSES.register_module()
class EarlyVGGLoss(Loss):
    """AttGAN's perceptual loss: the MSE averaged over the first four VGG-16 activations, on unnormalized images."""

    def __init__(self, prediction: str, target: str, weight: float = 1.0) -> None:
        super().__init__(prediction, target, weight)
        layers = list(load_frozen_network(VGG16_MODEL_NAME).get_submodule("features").children())
        self.stages = nn.ModuleList(nn.Sequential(*layers[start:end]) for start, end in pairwise(_VGG_STAGE_BOUNDARIES))

    def compare(self, prediction: Tensor, target: Tensor) -> Tensor:
        prediction_features = prediction.expand(-1, 3, -1, -1)
        target_features = target.expand(-1, 3, -1, -1)
        stage_losses = []
        for stage in self.stages:
            prediction_features = stage(prediction_features)
            target_features = stage(target_features)
            stage_losses.append(F.mse_loss(prediction_features, target_features))
        return torch.stack(stage_losses).mean()
