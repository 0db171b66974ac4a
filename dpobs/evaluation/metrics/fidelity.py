"""PSNR and SSIM."""

import math

from torch import Tensor

from dpobs.evaluation.base import Evaluator
from dpobs.evaluation.metrics.protocols import PROTOCOLS
from dpobs.models.losses.ssim import compute_ssim_map
from dpobs.registry import EVALUATORS
from dpobs.structures import Sample
from dpobs.utils.validation import validate_choice

_MIN_MSE = 1e-10  # caps PSNR at 100 dB


def compute_psnr(difference: Tensor) -> float:
    """Return the PSNR in dB from the `difference` of two images in [0, 1], of any shape. Equal images give 100."""
    mse = float(difference.double().square().mean())
    return -10 * math.log10(max(mse, _MIN_MSE))


class _ProtocolEvaluator(Evaluator):
    """An evaluator that preprocesses both images according to a protocol."""

    def __init__(self, protocol: str = "plain") -> None:
        self.protocol = PROTOCOLS[validate_choice("protocol", protocol, PROTOCOLS)]

    def preprocess_images(self, prediction: Sample, sample: Sample) -> tuple[Tensor, Tensor]:
        """Return the preprocessed restored image and ground truth."""
        return self.protocol.preprocess(prediction["restored"]), self.protocol.preprocess(sample["clean"])


@EVALUATORS.register_module()
class PSNR(_ProtocolEvaluator):
    """Peak signal-to-noise ratio over the entire image.

    Args:
        protocol: "plain", or "dprrn" for the preprocessing of the DPRRN authors.
    """

    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        restored, clean = self.preprocess_images(prediction, sample)
        return {f"psnr{self.protocol.suffix}": compute_psnr(restored - clean)}


@EVALUATORS.register_module()
class SSIM(_ProtocolEvaluator):
    """Structural similarity. An image with no pixels inside the protocol's border is skipped.

    Args:
        protocol: "plain", or "dprrn" for the preprocessing of the DPRRN authors.
    """

    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        restored, clean = self.preprocess_images(prediction, sample)
        border = self.protocol.border
        height, width = clean.shape[1:]
        if min(height, width) <= 2 * border:
            return {}
        ssim_map = compute_ssim_map(restored[None].float(), clean[None].float())
        interior = ssim_map[..., border : height - border, border : width - border]
        return {f"ssim{self.protocol.suffix}": float(interior.double().mean())}


@EVALUATORS.register_module()
class ObstructedPSNR(Evaluator):
    """PSNR over the pixels of the ground-truth mask. A sample whose mask is missing or empty is skipped."""

    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        if "mask" not in sample or not sample["mask"].any():
            return {}
        difference = prediction["restored"] - sample["clean"]
        is_obstructed = sample["mask"][0] > 0.5
        return {"psnr_obstructed": compute_psnr(difference[:, is_obstructed])}
