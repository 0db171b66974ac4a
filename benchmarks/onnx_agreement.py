"""Measure how an ONNX export differs from `dpobs.load()` on renderings, and what the steps that it omits are worth."""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import onnxruntime
import torch
from agreement import format_agreement
from removal import LARGE_APERTURE_OPTIONS
from torch import Tensor

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.inference.correction import Correction
from dpobs.inference.export import export_onnx
from dpobs.inference.restorer import Restorer
from dpobs.structures import Sample

SAMPLE_COUNT = 3
FULL_FRAME: dict[str, Any] = {"synthesis.region": (2016, 1512), "synthesis.camera.width": 2016}
# By model and export options: the config and the overrides of each set, by label.
EXPORTS: list[tuple[str, dict[str, Any], dict[str, tuple[str, dict[str, Any]]]]] = [
    ("unveil", {}, {"Raindrops, color": ("dprrn_compact", {"data.colour": True})}),
    (
        "unveil",
        {"channels": 1, "with_image": True},
        {
            "Fences": ("fence_pipeline_compact", {}),
            "Fences, full frame": ("fence_pipeline_compact", FULL_FRAME),
            "Fences, large aperture": ("fence_pipeline_compact", LARGE_APERTURE_OPTIONS),
        },
    ),
    ("dprrn_compact", {}, {"Raindrops": ("dprrn_compact", {})}),
    ("fence_pipeline_compact", {"with_image": True}, {"Fences": ("fence_pipeline_compact", {})}),
]


def darken_sample(sample: Sample) -> Sample:
    return {name: values / 4 for name, values in sample.items()}


def shift_views(sample: Sample) -> Sample:
    return sample | {name: sample[name].roll(8, 2) for name in ("left", "right")}


def transpose_sample(sample: Sample) -> Sample:
    return {name: values.mT.contiguous() for name, values in sample.items()}


# Inputs that need a step which the export omits. They are measured on Unveil's "Fences".
DEGRADATIONS: dict[str, Callable[[Sample], Sample]] = {
    "a quarter as bright": darken_sample,
    "views shifted by 8 px": shift_views,
    "vertical disparity": transpose_sample,
}


def generate_sample_sets(model: str, sets: dict[str, tuple[str, dict[str, Any]]]) -> Iterator[tuple[str, list[Sample]]]:
    """Yield the label and the samples of every set, with 8-bit levels, and of its degraded versions."""
    for label, (config_name, options) in sets.items():
        dataset = build_dataset(load_config(config_name, options), "test")
        samples = [
            {name: (255 * values).round() / 255 for name, values in dataset[index].items()}
            for index in range(SAMPLE_COUNT)
        ]
        yield label, samples
        if (model, label) == ("unveil", "Fences"):
            for description, degrade in DEGRADATIONS.items():
                yield f"{label}, {description}", [degrade(sample) for sample in samples]


def measure_set(session: Any, restorer: Restorer, samples: list[Sample]) -> list[str]:
    """Return the table cells of one set."""
    input_names = [value.name for value in session.get_inputs()]
    outputs: list[Tensor] = []
    seconds = []
    for sample in samples:
        start = time.process_time()
        (restored,) = session.run(["restored"], {name: sample[name][None].numpy() for name in input_names})
        seconds.append(time.process_time() - start)
        outputs.append(torch.from_numpy(restored[0]))
    _, height, width = samples[0]["image"].shape
    cells = [f"{width}×{height}"]
    for grain_patch in (patch.object(Correction, "compute_grain_loss", return_value=None), nullcontext()):
        with grain_patch:
            results = [restorer(*(sample[name] for name in input_names)) for sample in samples]
        cells.append(format_agreement(outputs, [torch.as_tensor(result.image) for result in results], samples))
    return [*cells, f"{fmean(seconds):.2f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="measure only this model (default: all that ship with dpobs)")
    args = parser.parse_args()
    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1  # idle threads spin, which would count as CPU time

    print("| Model | Renderings | Size | `load()` without grain | `load()` | CPU time |\n|---|---|---|---|---|---|")
    for model, export_options, sets in EXPORTS:
        if args.model not in (None, model):
            continue
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "model.onnx")
            export_onnx(model, path, **export_options)
            session = onnxruntime.InferenceSession(path, session_options)
        restorer = dpobs.load(model, device="cpu", precision="exact")
        for label, samples in generate_sample_sets(model, sets):
            print(f"| `{model}` | {label} | {' | '.join(measure_set(session, restorer, samples))} |", flush=True)


if __name__ == "__main__":
    main()
