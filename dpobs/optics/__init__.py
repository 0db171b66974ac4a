"""Camera models, dual-pixel point spread functions (PSFs) and defocus blur."""

from dpobs.optics.blur import apply_defocus
from dpobs.optics.butterworth import ButterworthPSF
from dpobs.optics.calibrated import CalibratedPSF
from dpobs.optics.camera import Camera, Window, Windows, build_camera, compute_blur_radius
from dpobs.optics.pixel4 import Pixel4PSF
from dpobs.optics.psf import PSFBank
from dpobs.optics.varied import VariedPSF

__all__ = [
    "ButterworthPSF",
    "CalibratedPSF",
    "Camera",
    "PSFBank",
    "Pixel4PSF",
    "VariedPSF",
    "Window",
    "Windows",
    "apply_defocus",
    "build_camera",
    "compute_blur_radius",
]
