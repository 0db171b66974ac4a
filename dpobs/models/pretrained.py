"""Pretrained timm networks, for perceptual losses, metrics and encoders."""

from typing import Any

from torch import nn

from dpobs.errors import DpobsError

VGG16_MODEL_NAME = "vgg16.tv_in1k"  # torchvision's ImageNet weights, 553 MB


def load_frozen_network(name: str, **model_kwargs: Any) -> nn.Module:
    """Load a pretrained timm model in eval mode, without gradients. The first use downloads it from Hugging Face.

    Args:
        name: The timm model name, such as "resnet50.tv_in1k".
        **model_kwargs: Passed to `timm.create_model`.

    Raises:
        DpobsError: If the weights are not cached and cannot be downloaded.
    """
    import timm

    try:
        return timm.create_model(name, pretrained=True, **model_kwargs).eval().requires_grad_(False)
    except (OSError, RuntimeError) as error:
        raise DpobsError(
            f"timm/{name} could not be downloaded from Hugging Face ({type(error).__name__}); "
            "run once with network access, or remove the loss or metric that needs it"
        ) from None
