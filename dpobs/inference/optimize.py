"""Optimizing a trained model for inference. Its outputs change only by rounding."""

from itertools import pairwise

from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from dpobs.inference.winograd import WinogradConv2d
from dpobs.models.layers import ConvNorm, FourierConv


def fold_batch_norms(model: nn.Module) -> None:
    """Fold BatchNorm layers into the convolutions that precede them, in place.

    Args:
        model: A module in eval mode. It cannot be trained afterward.
    """
    for module in list(model.modules()):
        if isinstance(module, nn.Sequential):
            _fold_sequential(module)
        elif isinstance(module, ConvNorm | FourierConv):
            module.fuse_norm()


def use_winograd_convolutions(model: nn.Module) -> None:
    """Replace every convolution of `model` that `WinogradConv2d` computes faster, in place."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Conv2d and WinogradConv2d.is_faster_than(child):
                setattr(parent, name, WinogradConv2d(child))


def _fold_sequential(layers: nn.Sequential) -> None:
    for index, (conv, norm) in enumerate(pairwise(list(layers))):
        # Exact types only, because a subclass may override `forward`.
        is_plain_conv = type(conv) in (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d) and conv.groups == 1
        has_running_stats = type(norm) in (nn.BatchNorm2d, nn.BatchNorm3d) and norm.track_running_stats
        if is_plain_conv and has_running_stats:
            layers[index] = fuse_conv_bn_eval(conv, norm, isinstance(conv, nn.ConvTranspose2d))  # type: ignore
            layers[index + 1] = nn.Identity()
