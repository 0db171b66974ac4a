"""Measure how much `fast` precision and tiling change the output, relative to `exact` precision on the whole frame."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from statistics import fmean
from typing import Any
from unittest.mock import patch

from torch import Tensor

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.inference import memory_budget
from dpobs.structures import Sample
from dpobs.utils import precision

CONFIG_BY_MODEL = {
    "unveil": "dprrn_compact",
    "dprrn_compact": "dprrn_compact",
    "fence_pipeline_compact": "fence_pipeline_compact",
}
SMALLEST_TILE_LIMITS: dict[str, Any] = {"_MAX_UNTILED_BYTES": {"exact": 1e8}, "_TILE_BYTES": 0, "_BRANCH_TILE_BYTES": 0}
# Column title: the precision, and a patch that is active during the measurement.
VARIANTS: dict[str, tuple[str, AbstractContextManager[Any]]] = {
    "`fast`": ("fast", nullcontext()),
    "bfloat16": ("fast", patch.object(precision, "has_bfloat16", return_value=True)),  # emulated if unsupported
    "The smallest tiles": ("exact", patch.multiple(memory_budget, **SMALLEST_TILE_LIMITS)),
}
SAMPLE_COUNT = 4


def restore_samples(model: str, precision_name: str, samples: Sequence[Sample]) -> list[Tensor]:
    """Return the (C, H, W) image that `model` restores from every sample."""
    predictor = dpobs.load(model, precision=precision_name).predictor
    return [predictor(sample)["restored"] for sample in samples]


def format_agreement(outputs: Sequence[Tensor], references: Sequence[Tensor], samples: Sequence[Sample]) -> str:
    """Format the lowest PSNR between `outputs` and `references`, and the mean change in PSNR against the target."""
    agreements = []
    psnr_changes = []
    for output, reference, sample in zip(outputs, references, samples, strict=True):
        agreements.append(compute_psnr(output - reference))
        psnr_changes.append(compute_psnr(output - sample["clean"]) - compute_psnr(reference - sample["clean"]))
    return f"{min(agreements):.0f} dB, {fmean(psnr_changes):+.3f}"


def main() -> None:
    print("| Model |", " | ".join(VARIANTS), "|\n|---|---|---|---|")
    for model, config in CONFIG_BY_MODEL.items():
        dataset = build_dataset(load_config(config, {"synthesis.region": (800, 600)}), "test")
        samples = [dataset[index] for index in range(SAMPLE_COUNT)]
        references = restore_samples(model, "exact", samples)
        cells = []
        for precision_name, variant_patch in VARIANTS.values():
            with variant_patch:
                outputs = restore_samples(model, precision_name, samples)
            cells.append(format_agreement(outputs, references, samples))
        print(f"| `{model}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
