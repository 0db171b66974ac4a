"""Losses, which select their predictions and targets by key."""

from dpobs.models.losses.adversarial import (
    AttentionMapLoss,
    DiscriminatorLoss,
    FeatureMatchingLoss,
    GeneratorLoss,
    MinimaxLoss,
    R1Penalty,
)
from dpobs.models.losses.base import Loss, Term
from dpobs.models.losses.edges import LaplacianLoss, SobelLoss
from dpobs.models.losses.perceptual import EarlyVGGLoss, PerceptualLoss
from dpobs.models.losses.plain import ModuleLoss
from dpobs.models.losses.pointwise import (
    AttentionLoss,
    BCELoss,
    CharbonnierLoss,
    L1Loss,
    MSELoss,
    OpacityLoss,
    PSNRLoss,
)
from dpobs.models.losses.ssim import SSIMLoss

__all__ = [
    "AttentionLoss",
    "AttentionMapLoss",
    "BCELoss",
    "CharbonnierLoss",
    "DiscriminatorLoss",
    "EarlyVGGLoss",
    "FeatureMatchingLoss",
    "GeneratorLoss",
    "L1Loss",
    "LaplacianLoss",
    "Loss",
    "MSELoss",
    "MinimaxLoss",
    "ModuleLoss",
    "OpacityLoss",
    "PSNRLoss",
    "PerceptualLoss",
    "R1Penalty",
    "SSIMLoss",
    "SobelLoss",
    "Term",
]
