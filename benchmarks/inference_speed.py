"""Print the inference tables of docs/performance.md. Run this on an idle machine."""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from baselines import extract_convolutions
from restoring import (
    HALF_SIZE,
    LARGE_SIZE,
    SMALL_SIZE,
    create_baseline,
    generate_capture,
    prepare_config_restorer,
    write_pairs,
)
from timing import (
    CPU_TIME_VARIABLE,
    Case,
    Workload,
    measure_case,
    read_clock,
    read_peak_rss_kib,
    reset_peak_rss,
    time_alternately,
    time_call,
)

import dpobs
from dpobs import apis
from dpobs.inference.restorer import Restorer
from dpobs.inference.view_order import ViewOrderChecker
from dpobs.io import capture
from dpobs.io.warp import Warp
from dpobs.structures import Size
from dpobs.utils.precision import describe_hardware

PHONE_SIZE = Size(4032, 3024)
WORKING_SIZES = {SMALL_SIZE: SMALL_SIZE, LARGE_SIZE: HALF_SIZE, PHONE_SIZE: HALF_SIZE}
DIRECTORY_PAIR_COUNT = 16
GEOMETRY_RUN_COUNT = 3
GEOMETRY_STEPS = (
    (capture, "require_same_scene"),
    (capture, "register_image"),
    (Warp, "apply"),
    (ViewOrderChecker, "__call__"),
)


def generate_unveil_rows(restorer: Restorer) -> Iterator[str]:
    """Yield the table of whole calls on arrays, against the convolutions and against the plain DPRRN network."""
    yield "| Unveil on | ms | GB | Convolutions alone, ms | Ratio | Plain DPRRN, ms | Speed-up |"
    yield "|---|---:|---:|---:|---:|---:|---:|"
    cases = [(*case, True) for case in product(WORKING_SIZES, (False, True), (8, 16))]
    for size, in_color, bits, with_fence in [*cases, (LARGE_SIZE, True, 8, False)]:
        left, right = generate_capture(size, in_color, bits=bits, with_fence=with_fence)
        call = partial(restorer, left, right)
        reset_peak_rss()
        if restorer(left, right).found_obstruction != with_fence:
            raise RuntimeError(f"found_obstruction should be {with_fence} at {size}, so the timing would mislead")
        peak_gigabytes = read_peak_rss_kib() * 1024 / 1e9
        seconds, convolution_seconds = time_alternately([call, _prepare_convolutions(restorer, WORKING_SIZES[size])])
        baseline_seconds = measure_case(create_baseline("dprrn_released", WORKING_SIZES[size])[1]).seconds
        label = f"{size}, {bits}-bit {'color' if in_color else 'grayscale'}{'' if with_fence else ', no obstruction'}"
        yield (
            f"| {label} | {1000 * seconds:,.0f} | {peak_gigabytes:.1f} "
            f"| {1000 * convolution_seconds:,.0f} | {seconds / convolution_seconds:.2f}x "
            f"| {1000 * baseline_seconds:,.0f} | {baseline_seconds / seconds:.0f}x |"
        )


def generate_other_rows(restorer: Restorer) -> Iterator[str]:
    """Yield the table of the directory, the stream, the geometry checks and the fence pipeline."""
    yield "| Work | ms | Compared with | ms | Ratio |"
    yield "|---|---:|---|---:|---:|"
    directory_seconds, stream_seconds, call_seconds = _time_files(restorer)
    for label, seconds in (("A directory", directory_seconds), ("`stream`", stream_seconds)):
        yield _format_ratio(f"{label} of {LARGE_SIZE} PNG pairs, per pair", seconds, "a call on arrays", call_seconds)
    for size, with_fence in product((SMALL_SIZE, LARGE_SIZE), (True, False)):
        seconds, call_seconds = _time_geometry(restorer, size, with_fence)
        label = f"Registration and view order, {size}, {'fence' if with_fence else 'no obstruction'}"
        yield _format_ratio(label, seconds, "the whole call", call_seconds)
    baseline_label, baseline = create_baseline("fence_pipeline_pixel4", SMALL_SIZE)
    seconds = measure_case(Case(prepare_config_restorer, baseline.arguments)).seconds
    yield _format_ratio(
        f"`fence_pipeline_pixel4`, {SMALL_SIZE}", seconds, baseline_label, measure_case(baseline).seconds
    )


def _format_ratio(label: str, seconds: float, baseline_label: str, baseline_seconds: float) -> str:
    ratio = seconds / baseline_seconds
    return f"| {label} | {1000 * seconds:,.0f} | {baseline_label} | {1000 * baseline_seconds:,.0f} | {ratio:.2f}x |"


def _prepare_convolutions(restorer: Restorer, size: Size) -> Workload:
    """Return the convolutions of one pass over a working frame of `size`."""
    model = restorer.predictor.model
    return extract_convolutions(model, {name: torch.rand(1, 1, size.height, size.width) for name in model.inputs})


def _time_files(restorer: Restorer) -> tuple[float, float, float]:
    """Return the seconds per grayscale pair of a directory, of a stream of its files, and of a call on arrays."""
    call = partial(restorer, *generate_capture(LARGE_SIZE))
    call()
    with tempfile.TemporaryDirectory() as directory:
        inputs = write_pairs(Path(directory), LARGE_SIZE, DIRECTORY_PAIR_COUNT)
        pairs = [(inputs / f"{index}_l.png", inputs / f"{index}_r.png") for index in range(DIRECTORY_PAIR_COUNT)]
        call_durations = [time_call(call) for _ in range(3)]
        directory_seconds = time_call(partial(apis.restore_directory, inputs, Path(directory, "out"), device="cpu"))
        call_durations += [time_call(call) for _ in range(3)]
        stream_seconds = time_call(lambda: [result.summary for result in restorer.stream(pairs)])
        call_durations += [time_call(call) for _ in range(3)]
    return directory_seconds / len(pairs), stream_seconds / len(pairs), median(call_durations)


def _time_geometry(restorer: Restorer, size: Size, with_fence: bool) -> tuple[float, float]:
    """Return the mean seconds of `GEOMETRY_STEPS` and of the whole call, on a color image that is shifted by 1%."""
    left, right, image = generate_capture(size, with_image=True, with_fence=with_fence)
    call = partial(restorer, left, right, np.roll(image, size.width // 100, axis=1))
    call()
    step_durations: list[float] = []

    def add_timer(step: Callable[..., Any]) -> Callable[..., Any]:
        def run_step(*arguments: Any, **options: Any) -> Any:
            start = read_clock()
            result = step(*arguments, **options)
            step_durations.append(read_clock() - start)
            return result

        return run_step

    with ExitStack() as patches:
        for owner, name in GEOMETRY_STEPS:
            patches.enter_context(patch.object(owner, name, add_timer(getattr(owner, name))))
        call_durations = [time_call(call) for _ in range(GEOMETRY_RUN_COUNT)]
    return sum(step_durations) / GEOMETRY_RUN_COUNT, sum(call_durations) / GEOMETRY_RUN_COUNT


def main() -> None:
    tables = {"unveil": generate_unveil_rows, "other": generate_other_rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables, help="print only these tables")
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time, for one thread of a busy machine")
    args = parser.parse_args()
    if args.cpu_time:
        os.environ[CPU_TIME_VARIABLE] = "1"

    restorer = dpobs.load(device="cpu")
    hardware = describe_hardware(torch.device("cpu"), "fast")
    clock = "CPU time" if args.cpu_time else "wall time"
    print(f"torch {torch.__version__}, {hardware}, {torch.backends.cpu.get_cpu_capability()}, {clock}")
    for name in args.only:
        print()
        for row in tables[name](restorer):
            print(row, flush=True)


if __name__ == "__main__":
    main()
