"""Benchmarks of synthesis, metrics, `dpobs check` and `dpobs compare`."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import baselines
import torch
from restoring import DPOBS_COMMAND, LARGE_SIZE, SMALL_SIZE, write_pairs
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from timing import Case, Command, Row, Workload

from dpobs.assembly.components import build_dataset, build_evaluators
from dpobs.assembly.config import load_config
from dpobs.evaluation import PSNR, SSIM
from dpobs.optics import Pixel4PSF, Window, Windows, apply_defocus, build_camera
from dpobs.structures import Size

_PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugins"
_OBSTRUCTION_CONFIGS = {
    "raindrops": "dprrn_released",
    "a fence, in color": "freq_dp_net_pixel4",
    "dirt": str(_PLUGIN_DIRECTORY / "dirt/configs/dirt_compact.py"),
    "rain streaks": str(_PLUGIN_DIRECTORY / "rain-streaks/configs/rain_streaks_compact.py"),
    "reflections": str(_PLUGIN_DIRECTORY / "reflections/configs/reflections_compact.py"),
}
_FRAME_WIDTHS = {SMALL_SIZE: 800, LARGE_SIZE: 2016}  # the camera's frame width for each rendered size
_BLUR_RADIUS = -13  # in pixels on a 2016 px frame, for glass at 15 cm
_BLUR_PADDING = 40


def generate_synthesis_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the defocus blur and for rendering one sample of each obstruction type."""
    for size in _FRAME_WIDTHS:
        baseline = Case(_prepare_blur, (size, True))
        yield Row(f"Blur, {size}, 1 thread", Case(_prepare_blur, (size, False)), "`convolve2d` on 6×8 cells", baseline)
    for (label, config_name), size in itertools.product(_OBSTRUCTION_CONFIGS.items(), _FRAME_WIDTHS):
        yield Row(f"Render {label}, {size}", Case(_prepare_rendering, (config_name, size)))


def generate_evaluation_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the metrics, `dpobs check`, and `dpobs compare` with cached results."""
    for size in _FRAME_WIDTHS:
        baseline = Case(_prepare_skimage_metrics, (size,), huge_pages=False)
        yield Row(f"PSNR and SSIM, {size} color", Case(_prepare_metrics, (size, False)), "scikit-image", baseline)
        yield Row(f"All default metrics, {size} color", Case(_prepare_metrics, (size, True)))
    for size, pair_count in ((SMALL_SIZE, 200), (LARGE_SIZE, 30)):
        case = Case(_prepare_check_command, (directory, size, pair_count), pair_count)
        yield Row(f"`dpobs check`, each of {pair_count} pairs of {size}", case)
    for sample_count in (4, 64):
        case = Case(_prepare_compare_command, (directory, sample_count))
        yield Row(f"`dpobs compare` again, 2 rows on {sample_count} samples", case)


def _prepare_rendering(config_name: str, size: Size) -> Workload:
    options = {"synthesis.region": tuple(size), "synthesis.camera.width": _FRAME_WIDTHS[size]}
    dataset = build_dataset(load_config(config_name, options), "test")
    indices = itertools.count()
    return lambda: dataset[next(indices)]


def _prepare_blur(size: Size, is_baseline: bool) -> Workload:
    torch.set_num_threads(1)  # convolve2d is single-threaded
    psf_bank = Pixel4PSF()
    radius = torch.tensor([_BLUR_RADIUS * _FRAME_WIDTHS[size] / 2016])
    planes = torch.rand(1, 2, size.height + 2 * _BLUR_PADDING, size.width + 2 * _BLUR_PADDING)
    if is_baseline:
        kernels = psf_bank.kernels(torch.zeros(1, 2), radius)
        return partial(baselines.convolve_grid, planes[0].numpy(), kernels[0].numpy(), *size)
    windows = Windows.from_windows(build_camera("pixel4", width=_FRAME_WIDTHS[size]), [Window(0, 0, *size)])
    return partial(apply_defocus, planes, radius, psf_bank, windows)


def _prepare_metrics(size: Size, use_all_metrics: bool) -> Workload:
    restored, clean = torch.rand(2, 3, size.height, size.width)
    evaluators = build_evaluators(load_config("unveil")) if use_all_metrics else [PSNR(), SSIM()]
    prediction = {"restored": restored, "mask": restored[:1]}
    sample = {"clean": clean, "mask": clean[:1]}
    return lambda: [evaluator(prediction, sample) for evaluator in evaluators]


def _prepare_skimage_metrics(size: Size) -> Workload:
    restored, clean = torch.rand(2, 3, size.height, size.width).numpy()
    compute_ssim = partial(structural_similarity, data_range=1, channel_axis=0, gaussian_weights=True)
    return lambda: (peak_signal_noise_ratio(restored, clean), compute_ssim(restored, clean))


def _prepare_check_command(directory: Path, size: Size, pair_count: int) -> Workload:
    return Command(*DPOBS_COMMAND, "check", write_pairs(directory, size, pair_count))


def _prepare_compare_command(directory: Path, sample_count: int) -> Workload:
    """Run the command once to cache the metrics. Later runs open the test set, time the models and write the report."""
    output_directory = directory / f"report{sample_count}"
    options = ("--test-config", "dprrn_compact", "--cfg-options", f"data.samples.test={sample_count}")
    command = Command(*DPOBS_COMMAND, "compare", "zoo:unveil", "zoo:dprrn_compact", "-o", output_directory, *options)
    command()
    return command
