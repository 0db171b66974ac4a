"""Measure how much a model changes captures that have no obstruction."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import torch

import dpobs
from dpobs.datasets.generated import generate_man_made_scene, generate_page
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.inference.restorer import Restorer
from dpobs.io.capture import Capture, read_capture
from dpobs.io.encoding import Encoding, to_uint8
from dpobs.io.images import DecodedImage
from dpobs.io.pairing import find_pairs
from dpobs.io.splits import SPLITS
from dpobs.optics import Window, Windows, apply_defocus, build_camera
from dpobs.registry import PSF_BANKS
from dpobs.structures import DISPLAY_GAMMA
from dpobs.utils.image_ops import apply_gamma

SCENE_GENERATORS = {"Text and rules": generate_page, "Facades": generate_man_made_scene}
NEAR_BLUR_RADII = (1.0, 2.0, 3.0, 4.0)  # pixels
NOISE_STD = 0.006  # at the white level, in linear light


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, nargs="?", help="unobstructed pairs, searched recursively (default: only renderings)"
    )
    parser.add_argument("--model", help="a zoo name or a weights file (default: the default model)")
    parser.add_argument("--split", choices=("val", "test"), default="test", help="selects the seeds of the renderings")
    parser.add_argument("--count", type=int, default=20, help="renderings per scene type (default: %(default)s)")
    args = parser.parse_args()

    restorer = dpobs.load(args.model, precision="exact")
    if args.directory:
        _print_capture_table(restorer, args.directory)
    if args.count:
        _print_near_scene_table(restorer, args.split, args.count)


def _print_capture_table(restorer: Restorer, directory: Path) -> None:
    rows = []
    print("| Capture | PSNR, dB | Rotated by 180° |\n|---|---:|---:|")
    for pair in find_pairs(directory)[0]:
        capture = read_capture(pair.left, pair.right)
        # The rotation negates the disparity, so a background behind focus appears nearer than focus.
        rotated = replace(capture, left=capture.left.flip(1, 2), right=capture.right.flip(1, 2))
        rows.append((_measure_change(restorer, capture), _measure_change(restorer, rotated)))
        print(f"| {pair.name} | {rows[-1][0]:.1f} | {rows[-1][1]:.1f} |", flush=True)
    for label, reduce in (("Median", median), ("Worst", min)):
        print(f"| {label} |", *(f"{reduce(column):.1f} |" for column in zip(*rows, strict=True)))
    print()


def _print_near_scene_table(restorer: Restorer, split: str, count: int) -> None:
    print("| Scenes nearer than focus | Median PSNR, dB | Worst | Below 45 dB |\n|---|---:|---:|---:|")
    for label, generate_scene in SCENE_GENERATORS.items():
        captures = (_render_near_scene(generate_scene, split, index) for index in range(count))
        values = [_measure_change(restorer, capture) for capture in captures]
        harmed_count = sum(value < 45 for value in values)
        print(f"| {label} | {median(values):.1f} | {min(values):.1f} | {harmed_count} of {count} |", flush=True)


def _render_near_scene(generate_scene: Callable[[np.random.Generator], np.ndarray], split: str, index: int) -> Capture:
    """Render a generated scene that is entirely nearer than focus, through the Pixel 4's kernels."""
    rng = np.random.default_rng(np.random.SeedSequence(index, spawn_key=[SPLITS.index(split)]))
    scene = apply_gamma(torch.from_numpy(generate_scene(rng)).permute(2, 0, 1) / 255, DISPLAY_GAMMA)
    _, height, width = scene.shape
    windows = Windows.from_windows(build_camera("pixel4", width=width), [Window(0, 0, width, height)])
    radius = torch.tensor(-NEAR_BLUR_RADII[index % len(NEAR_BLUR_RADII)])
    views = apply_defocus(scene[None], radius, PSF_BANKS.build({"type": "Pixel4PSF"}), windows)[0].clamp(min=0)
    views += views.sqrt() * torch.from_numpy(rng.normal(0, NOISE_STD, views.shape))
    left, right = (to_uint8(apply_gamma(view, 1 / DISPLAY_GAMMA)) for view in views)
    return read_capture(left, right, axis="x")


def _measure_change(restorer: Restorer, capture: Capture) -> float:
    """Return the PSNR of the result against the capture's combined view."""
    restored = _decode_for_display(restorer.restore(capture).decoded, capture.encoding)
    return compute_psnr(restored - _decode_for_display(capture.to_image(capture.image), capture.encoding))


def _decode_for_display(image: DecodedImage, encoding: Encoding) -> torch.Tensor:
    """Return `image` in [0, 1] with `DISPLAY_GAMMA`. Linear images are mostly dark, which would inflate their PSNR."""
    normalized = Encoding(encoding.dtype, encoding.black, encoding.white).decode(image.pixels)
    return apply_gamma(normalized, encoding.gamma / DISPLAY_GAMMA)


if __name__ == "__main__":
    main()
