"""Refinement of the outputs of a model that estimates an opacity: the evidence test, coarser scales and ghosts.

A network removes an obstruction best where its blur radius is a few pixels. The frame always runs at its working
resolution first. Only if the layer removed there has a large disparity does it also run at half of that, and so on.
A phone capture or a clean one therefore costs one pass, and a coarse pass cannot add false positives to it.

`onnx_pipeline` traces the public steps, which must not branch on tensor values while `torch.compiler.is_exporting()`.
"""

from collections.abc import Callable, Collection

import torch
from torch import Tensor

from dpobs.inference.analysis_grid import compute_window_mean, upsample_like
from dpobs.inference.evidence import Evidence, measure_evidence
from dpobs.inference.ghosts import estimate_ghosts
from dpobs.structures import Sample
from dpobs.utils.image_ops import is_all_zero
from dpobs.utils.resampling import resample

# Disparities are in pixels of the finer scale. A blur radius is 1.2 to 2.5 times its disparity.
_MIN_WIDE_DISPARITY = 3.5
_MIN_WIDE_FRACTION = 0.3  # of the removed layer's energy
_FINE_DISPARITY = 2.8  # above this, the finer scale's weight is inversely proportional to the disparity
_ENERGY_RADIUS = 21  # cells of the analysis grid
_MIN_ENERGY = 1e-6
MAX_COARSE_PASSES = 3
_MIN_COARSE_SIDE = 48  # pixels


def refine_outputs(inputs: Sample, outputs: Sample, predict_coarse: Callable[[Sample], Sample] | None) -> Sample:
    """Keep the part of a prediction that has evidence, fuse it with coarser ones, and remove its ghost.

    Args:
        inputs: The model's (C, H, W) inputs, including `left`, `right` and `image`. The views are removed from it.
        outputs: Its prediction for them, as the `outputs` of a `Correction`, plus `opacity` (1, H, W). Its
            items are replaced. Both changes free the memory of a large frame.
        predict_coarse: Returns such a prediction for downsampled inputs. None keeps the given scale.

    Returns:
        The refined `outputs`, with the same keys and shapes.
    """
    if is_all_zero(compute_change(inputs["image"], outputs)):
        return outputs
    outputs, evidence = _fuse_scales(inputs, outputs, predict_coarse, MAX_COARSE_PASSES)
    del inputs["left"], inputs["right"]
    return outputs if is_all_zero(evidence.support) else remove_ghost(inputs["image"], outputs)


def is_refinable(input_names: Collection[str], output_names: Collection[str]) -> bool:
    """Return whether a model has the inputs and the outputs that `refine_outputs` requires."""
    return {"opacity", "residual"} <= set(output_names) and {"left", "right", "image"} <= set(input_names)


def _fuse_scales(
    inputs: Sample, outputs: Sample, predict_coarse: Callable[[Sample], Sample] | None, max_coarse_passes: int
) -> tuple[Sample, Evidence]:
    """Return the supported part of `outputs`, blended with the coarser scales, and the evidence at this scale."""
    outputs, evidence = apply_evidence(inputs, outputs)
    if predict_coarse is None or max_coarse_passes == 0 or not needs_coarse_pass(inputs["image"], evidence):
        return outputs, evidence
    coarse_inputs = downsample_inputs(inputs)
    coarse_outputs, coarse_evidence = _fuse_scales(
        coarse_inputs, predict_coarse(coarse_inputs), predict_coarse, max_coarse_passes - 1
    )
    return blend_scales(outputs, evidence, coarse_outputs, coarse_evidence), evidence


def apply_evidence(inputs: Sample, outputs: Sample) -> tuple[Sample, Evidence]:
    """Replace the items of `outputs` by their supported part, and return it with the evidence for it."""
    image = inputs["image"]
    evidence = measure_evidence(inputs, compute_change(image, outputs), outputs["opacity"])
    if torch.compiler.is_exporting() or evidence.support.min() < 1:
        support = 1 - upsample_like(1 - evidence.support, image)  # interpolation is exact for 0, but not for 1
        for name in outputs:
            outputs[name] = outputs[name] * support
    return outputs, evidence


def needs_coarse_pass(image: Tensor, evidence: Evidence) -> Tensor:
    """Return a Boolean scalar: whether the removed layer has a wide blur, and `image` is large enough to downsample."""
    energy = evidence.energy * evidence.support
    has_wide_blur = (energy * (evidence.disparity > _MIN_WIDE_DISPARITY)).sum() > _MIN_WIDE_FRACTION * energy.sum()
    return has_wide_blur & (torch.full((), min(image.shape[1:]) // 2) >= _MIN_COARSE_SIDE)


def downsample_inputs(inputs: Sample) -> Sample:
    """Return `inputs` at the next coarser scale."""
    coarse_size = [side // 2 for side in inputs["image"].shape[1:]]
    return {name: resample(values, coarse_size) for name, values in inputs.items()}


def blend_scales(outputs: Sample, evidence: Evidence, coarse_outputs: Sample, coarse_evidence: Evidence) -> Sample:
    """Blend `outputs` with those of the next coarser scale."""
    coarse_weight = upsample_like(_compute_coarse_weight(evidence, coarse_evidence), outputs["residual"])
    return {
        name: values.lerp(upsample_like(coarse_outputs[name], values), coarse_weight)
        for name, values in outputs.items()
    }


def remove_ghost(image: Tensor, outputs: Sample) -> Sample:
    """Return `outputs` with the estimated ghost subtracted from the residual."""
    ghosts = list(estimate_ghosts(image, compute_change(image, outputs), outputs["opacity"]))
    return outputs | {"residual": torch.cat(ghosts).neg_().add_(outputs["residual"])}


def _compute_coarse_weight(fine: Evidence, coarse: Evidence) -> Tensor:
    """Return the coarser scale's weight on the grid of `fine`. It is a map, because the distance may vary."""
    disparity = (2 * coarse.disparity).clamp(min=_FINE_DISPARITY)  # the coarser scale measures it more accurately
    weight = upsample_like((1 - _FINE_DISPARITY / disparity) * coarse.support, fine.energy)
    # Where one scale misses the obstruction, averaging would leave a ghost, so the scale that removes more prevails.
    fine_energy, coarse_energy = (
        compute_window_mean(upsample_like(evidence.energy * evidence.support, weight), _ENERGY_RADIUS) + _MIN_ENERGY
        for evidence in (fine, coarse)
    )
    return weight * coarse_energy / fine_energy.lerp(coarse_energy, weight)


def compute_change(image: Tensor, outputs: Sample) -> Tensor:
    """Return the restored image minus `image`."""
    if "detail_gain" not in outputs:
        return outputs["residual"]
    return outputs["residual"].addcmul(outputs["detail_gain"], image)
