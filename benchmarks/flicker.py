"""Measure the flicker of `Restorer.stream` on clips in which a scene pans behind a static obstruction."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.datasets.base import SampleSet
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.structures import Sample, stack_samples, unstack_batch

REGION = (384, 288)
FRAME_COUNT = 12
PIXELS_PER_FRAME = 3
NOISE_STD = 1 / 255  # drawn for every frame, because the renderer's noise is the same throughout a clip
BLOCK_SIDE = 48
MIN_BLOCK_RMS = 0.02  # of the obstruction; other blocks count as clear
VISIBLE_STEP = 0.2


class Flicker(NamedTuple):
    """A step is the change between two frames of the fraction of the obstruction that is removed from a block.

    Attributes:
        mean_step_levels: The mean of the steps times the obstruction's RMS contrast, in 8-bit levels.
    """

    psnr_gain: float
    mean_step: float
    mean_step_levels: float
    visible_step_fraction: float


def render_clip(dataset: SampleSet, index: int) -> Sample:
    """Return the (T, C, H, W) frames of sample `index`."""
    frames = []
    for frame_index in range(FRAME_COUNT):
        shift = (PIXELS_PER_FRAME * (frame_index - FRAME_COUNT // 2), 0)
        parameters = dataset.draw(index, np.random.default_rng(index), None, shift)
        frames += unstack_batch(dataset.assemble([parameters], "cpu"))
    clip = stack_samples(frames)
    generator = torch.Generator().manual_seed(index)
    noise = NOISE_STD * torch.randn(2, *clip["left"].shape, generator=generator)
    left, right = ((torch.stack([clip["left"], clip["right"]]) + noise) * 255).round().clamp(0, 255).byte()
    return {"left": left, "right": right, "clean": clip["clean"] + noise.mean(0)}


def measure_flicker(clip: Sample, restored: Tensor) -> Flicker:
    """Measure the flicker of the (T, C, H, W) `restored` frames of `clip`, which are in [0, 1]."""
    image = (clip["left"] / 255 + clip["right"] / 255) / 2
    obstruction = image - clip["clean"]
    energy = F.avg_pool2d(obstruction.square(), BLOCK_SIDE).mean(1)
    removed_fraction = F.avg_pool2d((image - restored) * obstruction, BLOCK_SIDE).mean(1) / energy
    is_obstructed = energy.amin(0) > MIN_BLOCK_RMS**2
    steps = removed_fraction[:, is_obstructed].diff(dim=0).abs()
    step_levels = 255 * steps * energy[1:, is_obstructed].sqrt()
    psnr_gain = compute_psnr(restored - clip["clean"]) - compute_psnr(obstruction)
    return Flicker(
        psnr_gain, float(steps.mean()), float(step_levels.mean()), float((steps > VISIBLE_STEP).float().mean())
    )


def print_table(measurements: Sequence[Flicker]) -> None:
    """Print the mean and the worst value over all clips that have an obstructed block."""
    values = np.array(measurements)
    worst = [np.nanmin(values[:, 0]), *np.nanmax(values[:, 1:], axis=0)]
    print(f"| Clips | PSNR gain, dB | Mean step | In 8-bit levels | Steps above {VISIBLE_STEP:.0%} |")
    print("|---|---:|---:|---:|---:|")
    for label, (psnr_gain, step, levels, visible_fraction) in (("Mean", np.nanmean(values, 0)), ("Worst", worst)):
        print(f"| {label} | {psnr_gain:+.2f} | {step:.1%} | {levels:.1f} | {visible_fraction:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of photos with a val split")
    parser.add_argument("--model", help="a zoo name or a weights file (default: the default model)")
    parser.add_argument("--count", type=int, default=15, help="the number of clips")
    args = parser.parse_args()

    options = {"synthesis.region": REGION, "data.samples.val": args.count}
    dataset = build_dataset(load_config("unveil", options, args.photos), "val")
    restorer = dpobs.load(args.model)
    measurements = []
    for index in range(args.count):
        clip = render_clip(dataset, index)
        results = restorer.stream(zip(clip["left"], clip["right"], strict=True), axis="x")
        restored = torch.stack([torch.as_tensor(result.image) for result in results]) / 255
        measurements.append(measure_flicker(clip, restored))
    print_table(measurements)


if __name__ == "__main__":
    main()
