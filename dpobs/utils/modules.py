"""Helpers for `nn.Module`."""

from torch import nn


def count_parameters(module: nn.Module) -> int:
    """Return the number of parameter elements in `module`. A shared parameter counts once."""
    return sum(parameter.numel() for parameter in module.parameters())
