"""LPIPS (Zhang et al., 2018) with a VGG-16 backbone."""

import warnings
from pathlib import Path

import torch
from torch import nn

from dpobs.evaluation.base import Evaluator
from dpobs.io.legacy_checkpoint import read_legacy_checkpoint
from dpobs.models.pretrained import VGG16_MODEL_NAME, load_frozen_network
from dpobs.registry import EVALUATORS
from dpobs.structures import Sample

_MIN_IMAGE_SIDE = 16  # the backbone downsamples by 16


@EVALUATORS.register_module()
class LPIPS(Evaluator):
    """LPIPS v0.1 on VGG-16. An image with a side below 16 pixels is skipped.

    The first use downloads torchvision's VGG-16 weights (553 MB) from Hugging Face.

    Raises:
        DpobsError: If the weights are not cached and cannot be downloaded.
    """

    lower_is_better = True

    def __init__(self) -> None:
        self.network = _build_lpips_network()

    @torch.no_grad()
    def __call__(self, prediction: Sample, sample: Sample) -> dict[str, float]:
        restored = prediction["restored"][None]
        clean = sample["clean"][None]
        if min(clean.shape[2:]) < _MIN_IMAGE_SIDE:
            return {}
        distance = self.network.to(clean.device)(restored, clean, normalize=True)
        return {"lpips_vgg": float(distance)}


def _build_lpips_network() -> nn.Module:
    """Build the `lpips` module with random weights, then load all of its parameters strictly."""
    import lpips

    vgg_state = load_frozen_network(VGG16_MODEL_NAME).get_submodule("features").state_dict()
    with warnings.catch_warnings(action="ignore"):  # lpips passes deprecated arguments to torchvision
        network = lpips.LPIPS(net="vgg", pretrained=False, pnet_rand=True, verbose=False)

    # lpips names the backbone's parameters "sliceN.INDEX.weight", and VGG's `features` names them "INDEX.weight".
    network.net.load_state_dict({key: vgg_state[key.split(".", 1)[1]] for key in network.net.state_dict()})

    # The package stores the linear heads in the pre-1.6 format, which `torch.load` cannot read with `weights_only`.
    head_state = read_legacy_checkpoint(Path(lpips.__file__).parent / "weights" / "v0.1" / "vgg.pth")
    for index, head in enumerate(network.lins):
        head.load_state_dict({key: head_state[f"lin{index}.{key}"] for key in head.state_dict()})
    return network.eval().requires_grad_(False)
