"""Evaluators, and the evaluation loop that compares predictions with the ground truth."""

from dpobs.evaluation.base import Evaluator
from dpobs.evaluation.metrics.fidelity import PSNR, SSIM, ObstructedPSNR
from dpobs.evaluation.metrics.masks import MaskScores, PooledIoU
from dpobs.evaluation.metrics.perceptual import LPIPS

__all__ = ["LPIPS", "PSNR", "SSIM", "Evaluator", "MaskScores", "ObstructedPSNR", "PooledIoU"]
