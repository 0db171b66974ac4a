"""Heads: they map backbone features and the input image to a float32 output.

A head takes `in_channels` and `out_channels`. It may declare `upscale_factor`, the size of its output divided by the
size of its features, which `Branch` matches against the backbone's `output_stride`.
"""

from dpobs.models.heads.convolution import (
    ClippedHead,
    GainHead,
    LinearHead,
    MaskHead,
    PictureHead,
    ResidualHead,
    SubpixelHead,
    TanhResidualHead,
)

__all__ = [
    "ClippedHead",
    "GainHead",
    "LinearHead",
    "MaskHead",
    "PictureHead",
    "ResidualHead",
    "SubpixelHead",
    "TanhResidualHead",
]
