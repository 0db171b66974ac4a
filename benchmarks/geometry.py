"""Measure the registration of a color image and the view-order check, on obstructions rendered over photos."""

import argparse
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np
import torch

import dpobs
from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.errors import DpobsError
from dpobs.evaluation.metrics.fidelity import compute_psnr
from dpobs.inference.restorer import Restorer
from dpobs.inference.view_order import ViewOrder, ViewOrderChecker
from dpobs.io import capture as capture_module
from dpobs.io.encoding import to_uint8
from dpobs.io.registration import register_image, require_same_scene
from dpobs.io.warp import Warp
from dpobs.structures import Sample
from dpobs.utils.image_ops import resize

_WIDTH, _HEIGHT = 1008, 756
_TIMED_SIZE = (1512, 2016)
_TIMED_SAMPLE_COUNT = 8
_IN_FOCUS = {"behind_focus": 0, "before_focus": 0, "before_focus_if_clear": 0}
_BEHIND_FOCUS = _IN_FOCUS | {"behind_focus": 1}


class Geometry(NamedTuple):
    """The field of view of a color image. `shift` is a fraction of the frame, and `distortion` applies at a corner."""

    shift: float = 0
    zoom: float = 1
    distortion: float = 0
    height: int = _HEIGHT

    def compute_maps(self) -> np.ndarray:
        """Return the (2, H, W) position in the views of every pixel of the image."""
        axes = [np.arange(length) - (length - 1) / 2 for length in (_WIDTH, self.height)]
        centered = np.stack(np.meshgrid(*axes))
        squared_radius = (centered**2).sum(0) / (centered[:, 0, 0] ** 2).sum()
        view_size = np.array([_WIDTH, _HEIGHT])[:, None, None]
        scaled = centered * (1 + self.distortion * squared_radius) / self.zoom
        return (scaled + self.shift * view_size + (view_size - 1) / 2).astype(np.float32)


_GEOMETRIES = {
    "Shift 0.5%": Geometry(shift=0.005),
    "Shift 3%": Geometry(shift=0.03),
    "Zoom 10%": Geometry(zoom=1.1),
    "Distortion 3%": Geometry(distortion=-0.03),
    "16:9 crop": Geometry(height=568),
    "All four": Geometry(0.03, 1.1, -0.03, 568),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory of photos with train, val and test splits")
    parser.add_argument("--split", default="val", help="the split to render (default: %(default)s)")
    parser.add_argument("--count", type=int, default=15, help="the sample count of each set (default: %(default)s)")
    parser.add_argument("--model", help="a zoo name or a weights file (default: the default model)")
    args = parser.parse_args()

    logging.getLogger("dpobs").setLevel(logging.ERROR)
    cv2.setNumThreads(torch.get_num_threads())
    restorer = dpobs.load(args.model)
    render = partial(_render_samples, args.photos, args.split, args.count)
    obstructed = render({})
    in_focus = _remove_obstructions(render(_IN_FOCUS))
    behind_focus = _remove_obstructions(render(_BEHIND_FOCUS))
    _print_registration(restorer, obstructed)
    _print_scene_check(obstructed)
    _print_view_order(
        restorer,
        {
            "Obstructed": obstructed,
            "Obstructed, swapped": [_swap_views(sample) for sample in obstructed],
            "Clean, in focus": in_focus,
            "Clean, behind focus": behind_focus,
        },
    )
    shifted = [sample | {"image": sample["image"].roll((9, 15), (1, 2))} for sample in obstructed]
    _print_cost(
        restorer,
        {
            "Obstructed, aligned": obstructed,
            "Obstructed, shifted": shifted,
            "Clean, in focus": in_focus,
            "Clean, behind focus": behind_focus,
        },
    )


def _render_samples(photos: Path, split: str, count: int, sensor_options: dict[str, int]) -> list[Sample]:
    options = {
        "data.picture": True,
        "data.colour": False,
        f"data.samples.{split}": count,
        "synthesis.region": (_WIDTH, _HEIGHT),
        "synthesis.camera.width": _WIDTH,
    }
    sensor_overrides = {f"synthesis.sensor.{key}": value for key, value in sensor_options.items()}
    dataset = build_dataset(load_config("unveil", options | sensor_overrides, photos), split)
    return [dataset[index] for index in range(count)]


def _remove_obstructions(samples: Sequence[Sample]) -> list[Sample]:
    return [{"left": item["clean_left"], "right": item["clean_right"], "image": item["clean"]} for item in samples]


def _swap_views(sample: Sample) -> Sample:
    return sample | {"left": sample["right"], "right": sample["left"]}


def _to_inputs(sample: Sample) -> list[np.ndarray]:
    return [to_uint8(sample[key]) for key in ("left", "right", "image")]


def _compute_psnr(actual: np.ndarray, expected: np.ndarray) -> float:
    return compute_psnr(torch.from_numpy(actual / 255 - expected / 255))


def _print_registration(restorer: Restorer, samples: Sequence[Sample]) -> None:
    """Print the PSNR relative to the result for the aligned image, to which the same transform is applied."""
    print("| Image | Where the views cover it, dB | Worst sample, dB | Whole frame, dB |\n|---|---:|---:|---:|")
    aligned_results = [np.asarray(restorer(*_to_inputs(sample)).image) for sample in samples]
    for label, geometry in _GEOMETRIES.items():
        map_x, map_y = geometry.compute_maps()
        is_covered = (map_x >= 0) & (map_x <= _WIDTH - 1) & (map_y >= 0) & (map_y <= _HEIGHT - 1)
        covered_changes: list[float] = []
        frame_changes: list[float] = []
        for sample, aligned_result in zip(samples, aligned_results, strict=True):
            left, right, aligned_image = _to_inputs(sample)
            image, reference, clean = (
                cv2.remap(pixels, map_x, map_y, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT)
                for pixels in (aligned_image, aligned_result, to_uint8(sample["clean"]))
            )
            result = np.asarray(restorer(left, right, image).image)
            for changes, region in ((covered_changes, is_covered), (frame_changes, np.ones_like(is_covered))):
                result_psnr, reference_psnr = (_compute_psnr(p[region], clean[region]) for p in (result, reference))
                changes.append(result_psnr - reference_psnr)
        cells = (fmean(covered_changes), min(covered_changes), fmean(frame_changes))
        print(f"| {label} |", " | ".join(f"{cell:+.2f}" for cell in cells), "|", flush=True)


def _print_scene_check(samples: Sequence[Sample]) -> None:
    registrations = [register_image(sample["image"], sample["left"], sample["right"], "") for sample in samples]
    warped_count = sum(not registration.warp.is_identity for registration in registrations)
    min_correlation = min(registration.correlation for registration in registrations)
    print(f"\nAligned images: {warped_count} of {len(samples)} warped, correlation at least {min_correlation:.2f}")
    rejected: Counter[str] = Counter()
    for sample, other in zip(samples, [*samples[1:], samples[0]], strict=True):
        checks: dict[str, Callable[[], object]] = {
            "images": partial(register_image, other["image"], sample["left"], sample["right"], ""),
            "views": partial(require_same_scene, sample["left"], other["right"], ""),
        }
        for label, check in checks.items():
            try:
                check()
            except DpobsError:
                rejected[label] += 1
    print(f"Of another scene: {rejected['images']} images and {rejected['views']} views of {len(samples)} rejected\n")


def _print_view_order(restorer: Restorer, sample_sets: dict[str, list[Sample]]) -> None:
    """Print the outcomes for a vertical axis, where the order may change. With a fixed order, swaps are warnings."""
    print("| Captures | Kept | Warned | Swapped | Obstructed fraction in the other order: min, median, max |")
    print("|---|---:|---:|---:|---|")
    for label, samples in sample_sets.items():
        outcomes = Counter(
            restorer(*(pixels.swapaxes(0, 1) for pixels in _to_inputs(sample))).view_order for sample in samples
        )
        fractions = [
            restorer.predictor.predict_correction(_swap_views(sample), prefer_opacity=True).obstructed_fraction
            for sample in samples
        ]
        counts = " | ".join(str(outcomes[order]) for order in ViewOrder)
        print(
            f"| {label} | {counts} | {min(fractions):.1%}, {median(fractions):.1%}, {max(fractions):.1%} |", flush=True
        )


def _print_cost(restorer: Restorer, sample_sets: dict[str, list[Sample]]) -> None:
    """Print CPU times, which on one thread do not depend on the machine's load."""
    seconds: Counter[str] = Counter()

    def patch_with_timer(owner: object, name: str, label: str) -> Any:
        function = getattr(owner, name)

        def run_timed(*args: Any, **kwargs: Any) -> Any:
            start = time.process_time()
            result = function(*args, **kwargs)
            seconds.update({label: time.process_time() - start})
            return result

        return mock.patch.object(owner, name, run_timed)

    print("\n| 2016×1512 with a color image | Call, ms | Registration | View order |\n|---|---:|---:|---:|")
    with (
        patch_with_timer(Restorer, "__call__", "call"),
        patch_with_timer(capture_module, "require_same_scene", "registration"),
        patch_with_timer(capture_module, "register_image", "registration"),
        patch_with_timer(Warp, "apply", "registration"),
        patch_with_timer(ViewOrderChecker, "__call__", "order"),
    ):
        for label, samples in sample_sets.items():
            seconds.clear()
            timed_samples = samples[:_TIMED_SAMPLE_COUNT]
            for sample in timed_samples:
                restorer(*_to_inputs({key: resize(values, _TIMED_SIZE) for key, values in sample.items()}))
            fractions = " | ".join(f"{seconds[part] / seconds['call']:.1%}" for part in ("registration", "order"))
            print(f"| {label} | {1000 * seconds['call'] / len(timed_samples):.0f} | {fractions} |", flush=True)


if __name__ == "__main__":
    main()
