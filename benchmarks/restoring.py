"""Benchmarks of inference through the Python API, the command line and the viewer."""

import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from baselines import force_channels_first
from timing import Case, Command, Row, Workload

import dpobs
from dpobs.assembly.components import build_model
from dpobs.assembly.config import load_config
from dpobs.inference.predictor import Predictor
from dpobs.inference.restorer import Restorer
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.weights import WorkingSpace
from dpobs.structures import DISPLAY_GAMMA, Size

SMALL_SIZE = Size(528, 392)
HALF_SIZE = Size(1008, 756)
LARGE_SIZE = Size(2016, 1512)
DPOBS_COMMAND = (sys.executable, "-m", "dpobs")

_DSLR_SIZE = Size(6720, 4480)
_FENCE_PITCH = 110  # pixels of the working frame
_WIRE_WIDTH = 5
_NOISE_STD = 2 / 255


def generate_capture(
    size: Size,
    color_views: bool = False,
    with_image: bool = False,
    bits: int = 8,
    with_fence: bool = True,
    zoom: int | None = None,
) -> list[np.ndarray]:
    """Return (H, W, C) left and right views of a scene behind focus, and the color image if `with_image` is set.

    They contain noise, which makes them as slow to encode and decode as real captures.

    Args:
        bits: 8 for gamma-encoded uint8, or 16 for linear uint16, whose tone curve dpobs has to estimate.
        with_fence: Whether a fence with a phone's blur covers the whole frame.
        zoom: Multiplies the fence's size and all disparities. None suits Unveil's default working scale.
    """
    scale = zoom or max(1, size.width // HALF_SIZE.width)
    scene = cv2.resize(skimage.data.coffee(), (size.width + 2 * scale, size.height)) / np.float32(255)
    y, x = np.ogrid[: size.height, : scene.shape[1]]
    is_wire = ((x + y) // scale % _FENCE_PITCH < _WIRE_WIDTH) | ((x - y) // scale % _FENCE_PITCH < _WIRE_WIDTH)
    transmittance = 1 - cv2.GaussianBlur(np.float32(0.8) * (is_wire & with_fence), (0, 0), 1.5 * scale)[..., None]
    rng = np.random.default_rng(0)

    def render_view(offset: int, in_color: bool) -> np.ndarray:
        view = scene[:, offset : offset + size.width, slice(None) if in_color else slice(1, 2)]
        view = view * transmittance[:, 2 * scale - offset :][:, : size.width]
        view = (view + _NOISE_STD * rng.standard_normal(view.shape, np.float32)).clip(0, 1)
        return np.uint8(255 * view) if bits == 8 else np.uint16(65535 * view**DISPLAY_GAMMA)

    views = [render_view(2 * scale, color_views), render_view(0, color_views)]
    return [*views, render_view(scale, in_color=True)] if with_image else views


def write_pairs(parent_directory: Path, size: Size, pair_count: int) -> Path:
    """Write identical pairs, named INDEX_l.png and INDEX_r.png, to a subdirectory, and return that subdirectory."""
    directory = parent_directory / f"{pair_count}_of_{size.width}"
    for side, view in zip("lr", generate_capture(size), strict=True):
        write_image(directory / f"0_{side}.png", DecodedImage(view))
        for index in range(1, pair_count):
            shutil.copy(directory / f"0_{side}.png", directory / f"{index}_{side}.png")
    return directory


def generate_network_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the papers' full-size networks at the frame's native resolution."""
    for config_name, size in (
        ("dprrn_released", SMALL_SIZE),
        ("restormer_dp_pixel4", SMALL_SIZE),
        ("fence_pipeline_pixel4", SMALL_SIZE),
        ("dprrn_released", LARGE_SIZE),
        ("fence_pipeline_pixel4", HALF_SIZE),
    ):
        case = Case(prepare_config_restorer, (config_name, size))
        yield Row(f"`{config_name}`, {size}", case, *create_baseline(config_name, size))


def generate_python_api_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the compact models, with a full-size network at the same working size as the baseline."""
    case = Case(_prepare_zoo_restorer, ("dprrn_compact", SMALL_SIZE))
    yield Row(f"`dprrn_compact`, {SMALL_SIZE}", case, *create_baseline("dprrn_released", SMALL_SIZE))
    case = Case(partial(_prepare_zoo_restorer, with_image=True), ("fence_pipeline_compact", LARGE_SIZE))
    yield Row(f"`fence_pipeline_compact`, {LARGE_SIZE}", case, *create_baseline("fence_pipeline_pixel4", HALF_SIZE))


def generate_command_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the command line, including interpreter startup."""
    import_baseline = "`import torch`", Case(Command, (sys.executable, "-c", "import torch"))
    yield Row("`dpobs --help`", Case(Command, (*DPOBS_COMMAND, "--help")), *import_baseline)
    for size in (SMALL_SIZE, LARGE_SIZE):
        yield Row(f"`dpobs restore`, {size}", Case(_prepare_pair_command, (directory, size)), *import_baseline)
    yield Row("`dpobs restore`, 30 MP of 16-bit color", Case(_prepare_16_bit_command, (directory,)))
    yield Row("The same in tiles, with `--scale 1`", Case(_prepare_16_bit_command, (directory, 1)))


def generate_viewer_rows(directory: Path) -> Iterator[Row]:
    """Yield rows for the viewer's restore action, excluding the time spent in Gradio and the browser."""
    for size in (SMALL_SIZE, LARGE_SIZE):
        case = Case(_prepare_file_restore, (directory, size, True))
        baseline = Case(_prepare_file_restore, (directory, size, False))
        yield Row(f"The viewer's images and file, {size}", case, "from files to a file in Python", baseline)


def create_baseline(config_name: str, size: Size) -> tuple[str, Case]:
    """Return the label and the case of a config's network alone, run as its authors run theirs."""
    return f"plain `{config_name}`, {size}", Case(_prepare_baseline_network, (config_name, size), huge_pages=False)


def _prepare_baseline_network(config_name: str, size: Size) -> Workload:
    model = build_model(load_config(config_name))
    batch = {key: torch.rand(1, channels, size.height, size.width) for key, channels in model.inputs.items()}
    return partial(torch.no_grad()(force_channels_first(model).eval()), batch)


def prepare_config_restorer(config_name: str, size: Size) -> Workload:
    """Return a whole call of a config's untrained model, at the native resolution of a frame of `size`."""
    model = build_model(load_config(config_name))
    restorer = Restorer(Predictor(model, WorkingSpace(size.width, DISPLAY_GAMMA), "fast"))
    return partial(restorer, *generate_capture(size, with_image="image" in model.inputs))


def _prepare_zoo_restorer(model_name: str, size: Size, with_image: bool = False) -> Workload:
    return partial(dpobs.load(model_name, device="cpu"), *generate_capture(size, with_image=with_image))


def _prepare_file_restore(directory: Path, size: Size, use_viewer: bool) -> Workload:
    from dpobs.viewer.actions import Actions  # a top-level import would count toward the other rows' peak memory

    pair_directory = write_pairs(directory, size, 1)
    left, right = str(pair_directory / "0_l.png"), str(pair_directory / "0_r.png")
    actions = Actions(directory, [], "cpu", "fast")
    if use_viewer:
        return partial(actions.restore, left, right, None, "unveil", {})
    return lambda: actions.load("unveil")(left, right).save(directory / "out.png")


def _prepare_pair_command(directory: Path, size: Size) -> Workload:
    pair_directory = write_pairs(directory, size, 1)
    view_paths = [pair_directory / "0_l.png", pair_directory / "0_r.png"]
    return Command(*DPOBS_COMMAND, "restore", *view_paths, "-o", directory / "out.png", "--device", "cpu")


def _prepare_16_bit_command(directory: Path, scale: int | None = None) -> Workload:
    view_paths = [directory / "l.tif", directory / "r.tif"]
    uncompressed = [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    for path, view in zip(view_paths, generate_capture(_DSLR_SIZE, color_views=True, bits=16, zoom=scale), strict=True):
        cv2.imwrite(str(path), view, uncompressed)
    options = () if scale is None else ("--scale", scale)
    return Command(*DPOBS_COMMAND, "restore", *view_paths, "-o", directory / "out.tif", "--device", "cpu", *options)
