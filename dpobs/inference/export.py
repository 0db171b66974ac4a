"""Exporting a restoration pipeline, or its network alone, to ONNX, with a dynamic batch size, height and width."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

from dpobs.errors import DpobsError
from dpobs.inference.predictor import Predictor
from dpobs.io.atomic import write_atomically
from dpobs.models.restorers import RestorationModel
from dpobs.structures import Sample, stack_samples, unstack_batch
from dpobs.utils.precision import tf32_context
from dpobs.utils.validation import require_extra

_NETWORK_OUTPUTS = ("restored", "mask", "mask_opacity")
_NETWORK_TRACE_SIZE = (141, 171)  # (height, width)
# Not an RMSE, because rounding moves single pixels across the threshold of a hole, where they change by many levels.
_MAX_MEAN_ERROR = 2e-4  # on values in [0, 1]: a twentieth of an 8-bit step
_BAR_PITCH = 40  # pixels


@torch.no_grad()
@tf32_context("exact")
def export_onnx(
    model: str | Path, path: Path, *, channels: int | None = None, with_image: bool = False, network_only: bool = False
) -> str:
    """Export `model` to `path`, after verifying that ONNX Runtime reproduces PyTorch's outputs.

    By default the graph is the whole pipeline: it maps full-size (N, C, H, W) views in [0, 1] to their restored mean.

    Args:
        model: A zoo name, a weights file or a checkpoint.
        path: The ONNX file to write.
        channels: The views' channel count, 1 or 3; for a single-image model, the image's. None is the model's own.
        with_image: Whether to restore a separate RGB input, `image`, which may have another resolution than the views.
        network_only: Whether to export the network alone, whose inputs must be at its working resolution.

    Returns:
        A one-line summary of the graph's inputs and outputs and of the measured error.

    Raises:
        DpobsError: If the `onnx` extra is missing, the options do not suit the model, ONNX cannot express the model,
            or verification fails.
    """
    require_extra("exporting", "onnx", "onnx", "onnxscript", "onnxruntime")
    from dpobs.inference.onnx_graph import GraphBuilder
    from dpobs.inference.onnx_pipeline import build_pipeline, predict_eagerly
    from dpobs.inference.onnx_tracing import TracingError, trace_function

    predictor = Predictor.load(model, "cpu", "exact")
    for module in predictor.model.modules():
        if unsupported_operation := getattr(module, "onnx_unsupported_operation", None):
            raise DpobsError(f"{model}: cannot be exported, as it needs {unsupported_operation}, which ONNX lacks")
    input_channels = _select_inputs(predictor, channels, with_image, network_only)
    try:
        if network_only:
            run_batch = partial(_run_network, predictor.model)
            shapes = {name: (2, count, *_NETWORK_TRACE_SIZE) for name, count in input_channels.items()}
            network = trace_function(run_batch, shapes, predictor.model)
            builder = GraphBuilder()
            proto = builder.build_model(input_channels, partial(builder.call_function, network))
            large_size = (307, 250)
        else:
            run_batch = partial(_map_samples, partial(predict_eagerly, predictor))
            proto = build_pipeline(predictor, input_channels)
            large_size = (131, predictor.working.frame_width + 250)  # a strip that is downsampled
    except TracingError as error:
        raise DpobsError(f"{model}: ONNX cannot express it: {error}") from None
    metadata = {
        "graph": "network" if network_only else "pipeline",
        "working_width": predictor.working.frame_width,
        "gamma": predictor.working.gamma,
        "smallest_size": predictor.model.smallest_size,
    }
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=str(value))
    content = proto.SerializeToString()

    batches = [
        _create_example_batch(input_channels, 3, (96, 128)),
        _create_example_batch(input_channels, 1, large_size),
    ]
    mean_error = _measure_error(content, run_batch, batches, model)
    if not mean_error <= _MAX_MEAN_ERROR:  # also rejects NaN
        raise DpobsError(
            f"{model}: the ONNX model differs from PyTorch by {mean_error:.1e} on average "
            f"(limit {_MAX_MEAN_ERROR:.0e}), so nothing was written"
        )
    write_atomically(path, content)
    input_list = ", ".join(f"{name} (N, {count}, H, W)" for name, count in input_channels.items())
    return (
        f"{input_list} to {', '.join(output.name for output in proto.graph.output)}; within {mean_error:.0e} of PyTorch"
    )


def _select_inputs(predictor: Predictor, channels: int | None, with_image: bool, network_only: bool) -> dict[str, int]:
    """Return the channel count of every input of the graph, by name."""
    model_inputs = predictor.model.inputs
    if network_only:
        if channels is not None or with_image:
            raise DpobsError("network_only keeps the network's own inputs; omit channels and with_image")
        return {name: count for name, count in model_inputs.items() if name != "radial"}  # the model computes it
    if channels not in (None, 1, 3):
        raise DpobsError(f"channels={channels!r} is invalid; expected 1 or 3")
    if with_image and not predictor.reads_image:
        raise DpobsError("this model restores only the mean of the views; omit with_image")
    if "left" in model_inputs:
        inputs = dict.fromkeys(("left", "right"), channels or model_inputs["left"])
        if with_image:
            inputs["image"] = 3
    else:
        inputs = {"image": channels or model_inputs["image"]}
    if "mask" in model_inputs:
        inputs["mask"] = 1
    return inputs


def _run_network(model: RestorationModel, batch: Sample) -> Sample:
    prediction = model(batch)
    return {name: prediction[name].clamp(0, 1) for name in _NETWORK_OUTPUTS if name in prediction}


def _map_samples(function: Callable[[Sample], Sample], batch: Sample) -> Sample:
    return stack_samples([function(sample) for sample in unstack_batch(batch)])


def _measure_error(
    content: bytes, run_batch: Callable[[Sample], Sample], batches: Sequence[Sample], source: str | Path
) -> float:
    """Return the ONNX model's mean absolute error against `run_batch`, for its worst output and batch."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # log only fatal errors; the others are raised anyway
    try:
        session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        onnx_outputs = [
            session.run(None, {name: values.numpy() for name, values in batch.items()}) for batch in batches
        ]
    except Exception as error:  # ONNX Runtime's exceptions have no common class
        cause = str(error).strip().splitlines()[0]
        raise DpobsError(f"{source}: the ONNX model fails to run, so nothing was written: {cause}") from None
    errors = [
        (expected - torch.from_numpy(actual)).abs().mean()
        for batch, outputs in zip(batches, onnx_outputs, strict=True)
        for expected, actual in zip(run_batch(batch).values(), outputs, strict=True)
    ]
    return float(torch.stack(errors).max())


def _create_example_batch(input_channels: Mapping[str, int], batch_size: int, size: tuple[int, int]) -> Sample:
    """Render blurred bars with disparity over a random texture, as (batch_size, C, height, width) inputs.

    The bars fade from the first sample, which a model must change, to the last, where it must not divide by zero.
    """
    generator = torch.Generator().manual_seed(0)
    scene = F.interpolate(0.1 + 0.5 * torch.rand(batch_size, 3, 24, 24, generator=generator), size, mode="bilinear")
    columns = torch.arange(size[1])
    strengths = torch.linspace(1, 0, batch_size).view(-1, 1, 1, 1)
    opacities = {}
    for name, shift in (("left", 1), ("image", 0), ("right", -1)):
        distance_to_bar = ((columns - shift) % _BAR_PITCH - _BAR_PITCH // 2).abs()
        opacities[name] = strengths * (1.5 - distance_to_bar / 4).clamp(0, 0.9).expand(*size)
    batch = {name: scene.lerp(torch.tensor(0.9), opacity) for name, opacity in opacities.items()}
    batch["mask"] = (opacities["image"] > 0).float()
    return {name: batch[name][:, :channels].contiguous() for name, channels in input_channels.items()}
