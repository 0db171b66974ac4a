"""Layers shared by backbones, heads and discriminators."""

from dpobs.models.layers.convolution import ConvNorm, ResidualBlock
from dpobs.models.layers.fourier import FourierBlock, FourierConv

__all__ = ["ConvNorm", "FourierBlock", "FourierConv", "ResidualBlock"]
