"""Evaluate one model on pairs that were assembled from real obstructions."""

import argparse
from pathlib import Path
from statistics import mean

import numpy as np
import torch

import dpobs
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.inference.controls import QUALITIES
from dpobs.io.capture import read_capture
from dpobs.io.images import read_image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="has a subdirectory per case, with 8-bit left.png, right.png and reference.png"
    )
    parser.add_argument("--model", help="a zoo name or a weights file (default: the default model)")
    parser.add_argument("--quality", choices=QUALITIES, default="default")
    parser.add_argument("--count", type=int, help="evaluate only this many cases")
    parser.add_argument("--output", type=Path, help="write the restored images to this directory")
    args = parser.parse_args()

    restorer = dpobs.load(args.model, precision="exact")
    gains = []
    print("| Case | PSNR, input → result | Changed pixels |\n|---|---|---:|")
    for left_path in sorted(args.directory.glob("*/left.png"))[: args.count]:
        case_directory = left_path.parent
        capture = read_capture(left_path, case_directory / "right.png")
        result = restorer.restore(capture, quality=args.quality)
        if args.output:
            result.save(args.output / f"{case_directory.name}.png")
        psnr_cell = "no reference"
        reference_path = case_directory / "reference.png"
        if reference_path.exists():
            reference = read_image(reference_path).pixels
            baseline = _compute_8_bit_psnr(capture.to_image(capture.image).pixels, reference)
            psnr = _compute_8_bit_psnr(result.decoded.pixels, reference)
            gains.append(psnr - baseline)
            psnr_cell = f"{baseline:.2f} → {psnr:.2f} ({gains[-1]:+.2f})"
        print(f"| {case_directory.name} | {psnr_cell} | {result.changed_fraction:.0%} |", flush=True)
    if gains:
        print(f"\nmean gain {mean(gains):+.2f} dB, worst {min(gains):+.2f} dB")


def _compute_8_bit_psnr(pixels: np.ndarray, reference: np.ndarray) -> float:
    return compute_psnr(torch.from_numpy(pixels / 255 - reference / 255))


if __name__ == "__main__":
    main()
