"""Complete models, which map a batch of captures to named predictions."""

from dpobs.models.restorers.base import Branch, RestorationModel
from dpobs.models.restorers.dprrn import DPRRN
from dpobs.models.restorers.end_to_end import EndToEnd
from dpobs.models.restorers.image_to_image import ImageToImage
from dpobs.models.restorers.inpainter import Inpainter
from dpobs.models.restorers.pipeline import SegmentThenInpaint
from dpobs.models.restorers.segmenter import Segmenter
from dpobs.models.restorers.unveil import Unveil

__all__ = [
    "DPRRN",
    "Branch",
    "EndToEnd",
    "ImageToImage",
    "Inpainter",
    "RestorationModel",
    "SegmentThenInpaint",
    "Segmenter",
    "Unveil",
]
