"""Discriminators for adversarial training, registered in `BACKBONES`.

A discriminator maps (B, in_channels, H, W) images to a list: the intermediate features that losses may read, followed
by logits that are high for real images.
"""

from dpobs.models.discriminators.attentive import AttentiveDiscriminator
from dpobs.models.discriminators.patch import PatchDiscriminator

__all__ = ["AttentiveDiscriminator", "PatchDiscriminator"]
