"""Fit `PupilShape` to a calibrated 6×8 grid of kernels, and print the parameters and the maximum errors."""

import argparse

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import least_squares
from torch import Tensor

from dpobs.optics.calibrated import read_kernel_grid
from dpobs.optics.pixel4 import PupilShape, build_pupil_kernels
from dpobs.optics.psf import compute_centroids, compute_standard_deviations, rescale_kernels

TAP_ERROR_WEIGHT = 12  # brings the per-tap errors to the scale of the relative errors


def build_model_kernels(parameters: np.ndarray, measured: Tensor) -> Tensor:
    """Return the (N, 2, k, k) kernels of `PupilShape(*parameters)`, with the kernel size of `measured`."""
    return build_pupil_kernels(PupilShape(*parameters), kernel_radius=measured.shape[-1] // 2).flatten(0, 1)


def compute_relative_errors(model: Tensor, measured: Tensor) -> tuple[Tensor, Tensor]:
    """Compare two sets of (N, 2, k, k) kernels.

    Returns:
        The relative errors of the disparity (N, 1), which is the x distance between a pair's centroids, and of the
        standard deviations along x and y (N, 2, 2).
    """
    model_disparity = compute_centroids(model)[..., 0].diff()
    measured_disparity = compute_centroids(measured)[..., 0].diff()
    std_ratio = compute_standard_deviations(model) / compute_standard_deviations(measured)
    return model_disparity / measured_disparity - 1, std_ratio - 1


def compute_residuals(parameters: np.ndarray, measured: Tensor) -> np.ndarray:
    """Return the flat least-squares residuals of `PupilShape(*parameters)` against (N, 2, k, k) `measured` kernels."""
    model = build_model_kernels(parameters, measured)
    # The measured pairs are off-center, so the model is aligned with them before the taps are compared.
    shift = (compute_centroids(measured) - compute_centroids(model)).mean(1)
    aligned = rescale_kernels(model, model.new_ones(len(model)), shift)
    aligned = F.pad(aligned, [(measured.shape[-1] - aligned.shape[-1]) // 2] * 4)
    errors = (*compute_relative_errors(model, measured), TAP_ERROR_WEIGHT * (aligned - measured))
    return torch.cat([error.flatten() for error in errors]).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("left", help=".npy file of the left view's kernels")
    parser.add_argument("right", help=".npy file of the right view's kernels")
    args = parser.parse_args()
    measured = read_kernel_grid(args.left, args.right).flatten(0, 1).double()

    parameters = least_squares(compute_residuals, np.array(PupilShape()), args=(measured,)).x.round(3)
    for name, value in zip(PupilShape._fields, parameters, strict=True):
        print(f"{name} = {value}")
    disparity_error, std_error = compute_relative_errors(build_model_kernels(parameters, measured), measured)
    print(f"maximum error: disparity {disparity_error.abs().max():.1%}, standard deviation {std_error.abs().max():.1%}")


if __name__ == "__main__":
    main()
