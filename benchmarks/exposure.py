"""Compare restoration with estimated levels to restoration with the true levels stated, on rendered samples."""

import argparse
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from skimage.metrics import peak_signal_noise_ratio

import dpobs
from dpobs import apis
from dpobs.inference.restorer import Restorer
from dpobs.structures import DISPLAY_GAMMA, Sample

_TOLERANCE_DB = 0.3


class _Levels(NamedTuple):
    transfer: str
    black_level: int
    white_level: int


_CASES = {
    "Linear, full range": _Levels("linear", 0, 65535),
    "Linear, 14 bits with black 1024": _Levels("linear", 1024, 16383),
    "Linear, 1024 to 4000": _Levels("linear", 1024, 4000),
    "Gamma, 12 bits": _Levels("gamma", 0, 4095),
    "Gamma, full range": _Levels("gamma", 0, 65000),  # with 65535, 8-bit samples would be recognized
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of photos")
    parser.add_argument("--split", default="test")
    parser.add_argument("--count", type=int, default=48)
    args = parser.parse_args()
    options = {"synthesis.region": (256, 192), "synthesis.clear": 0.0, f"data.samples.{args.split}": args.count}
    dataset = apis.build_dataset(apis.load_config("unveil", options, args.photos), args.split)
    samples = [dataset[index] for index in range(args.count)]
    restorer = dpobs.load(precision="exact")
    print(f"| 16-bit views | Mean difference, dB | Worst | Within {_TOLERANCE_DB} dB or better |\n|---|---|---|---|")
    for name, levels in _CASES.items():
        estimated = np.array([_measure_psnr(restorer, sample, levels) for sample in samples])
        stated = np.array([_measure_psnr(restorer, sample, levels, **levels._asdict()) for sample in samples])
        differences = estimated - stated
        passing_fraction = (differences > -_TOLERANCE_DB).mean()
        print(f"| {name} | {differences.mean():+.2f} | {differences.min():+.2f} | {passing_fraction:.0%} |", flush=True)


def _measure_psnr(restorer: Restorer, sample: Sample, levels: _Levels, **decode_options: Any) -> float:
    """Store the views of `sample` with `levels`, restore them, and return the PSNR in the display tone curve."""
    exponent = DISPLAY_GAMMA if levels.transfer == "linear" else 1
    value_range = levels.white_level - levels.black_level
    left, right, clean = (sample[name].permute(1, 2, 0).numpy() for name in ("left", "right", "clean"))
    views = [np.rint(levels.black_level + view**exponent * value_range).astype(np.uint16) for view in (left, right)]
    restored = np.asarray(restorer(*views, axis="x", **decode_options).image, np.float32)
    display = ((restored - levels.black_level) / value_range).clip(0, 1) ** (1 / exponent)
    return peak_signal_noise_ratio(clean, display, data_range=1)


if __name__ == "__main__":
    main()
