"""The ONNX model of a whole restoration, from full-size inputs to a full-size result.

The steps are traced from the functions that `Predictor` calls. Tracing cannot follow its control flow, so only that
is restated here: the loop over the batch, and the recursion of `refine_outputs` over the coarser scales.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from onnxscript import opset20 as op
from torch import Tensor

from dpobs.inference import refinement
from dpobs.inference.correction import Correction
from dpobs.inference.evidence import Evidence
from dpobs.inference.onnx_graph import INTEGER_TYPE, GraphBuilder, Value, Values
from dpobs.inference.onnx_tracing import TracedFunction, trace_function
from dpobs.inference.predictor import Predictor, average_views
from dpobs.io.exposure import Exposure
from dpobs.structures import Sample
from dpobs.utils.image_ops import compute_working_size

_EXPOSURES = dict.fromkeys(("left", "right", "image"), Exposure())  # the exposure of an 8-bit file

# The (height, width) of the examples. A size comparison is traced with its outcome for them, so they select the general
# case: every resize is antialiased, which has no effect when upsampling.
_FRAME_SIZE = (282, 342)
_GRID_SIZE = (71, 86)
_COARSE_FRAME_SIZE = (141, 171)
_COARSE_GRID_SIZE = (36, 43)
_IMAGE_SIZE = (203, 415)

# In float32, the exporter's default, a working size near x.5 would be rounded differently than in Python.
_FLOAT64_SIZE_TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    operator.truediv: lambda dividend, divisor: op.Div(_cast_to_float64(dividend), _cast_to_float64(divisor)),
    torch.sym_float: lambda size: _cast_to_float64(size),
    round: lambda size, digit_count=None: op.Cast(op.Round(size), to=TensorProto.INT64),
}


def build_pipeline(predictor: Predictor, input_channels: Mapping[str, int]) -> onnx.ModelProto:
    """Return the model that computes `predict_eagerly` for every sample of a batch.

    Args:
        input_channels: The channel count of every input, of `left`, `right`, `image` and `mask`.

    Raises:
        TracingError: If ONNX cannot express the model of `predictor`.
    """
    builder = _PipelineBuilder(predictor)
    return builder.build_model(input_channels, lambda batch: builder.add_scan(batch, builder.add_restoration))


def predict_eagerly(predictor: Predictor, inputs: Sample) -> Sample:
    """Return the pipeline's outputs for unbatched `inputs`, through `Predictor.predict_correction`."""
    sample = _complete_sample(inputs)
    correction = predictor.predict_correction(sample, exposures=_EXPOSURES, prefer_opacity=True)
    return _apply_correction(correction, sample["image"], predictor.working.gamma)


class _PipelineBuilder(GraphBuilder):
    """A stage takes a flat mapping, in which the keys `GROUP.KEY` hold several samples."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self._predictor = predictor

    def add_restoration(self, inputs: Values) -> Values:
        """Add the restoration of one sample."""
        side = self._predictor.working.frame_width
        shapes = _get_shapes(inputs, (side + 31, side + 200))
        if "left" in inputs:  # the other inputs may have any size
            others = {key: value for key, value in inputs.items() if key not in ("left", "right")}
            shapes |= _get_shapes(others, (side + 7, side + 90))
        preparation = trace_function(self._prepare_frame, shapes, translations=_FLOAT64_SIZE_TRANSLATIONS)
        prepared = self.call_function(preparation, inputs)
        frame = _select_group(prepared, "frame")

        network = trace_function(self._predict_frame, _get_shapes(frame, _COARSE_FRAME_SIZE), self._predictor.model)
        if refinement.is_refinable(frame, network.output_types):
            values = _name_group(self._add_scales(frame, network), "outputs") | {"frame.image": frame["image"]}
        else:
            values = _name_group(self.call_function(network, frame), "outputs")
        return self._add_correction(prepared["image"], values)

    def _add_scales(self, frame: Values, network: TracedFunction) -> Values:
        """Add one loop that predicts ever coarser scales, and one that blends them from coarse to fine."""
        frame_state = _name_group(frame, "frame")
        raw_outputs = _name_group(self.create_values(network.output_types), "outputs")
        evidence_test = trace_function(_test_evidence, _get_shapes(frame_state | raw_outputs, _FRAME_SIZE))
        scale_types = _select_group(evidence_test.output_types, "scale")

        def predict_scale(index: Value, state: Values) -> tuple[Value, Values]:
            outputs = self.call_function(network, _select_group(state, "frame"))
            tested = self.call_function(evidence_test, state | _name_group(outputs, "outputs"))
            scale = _select_group(tested, "scale")
            sequences = {
                key: self.add_operator("SequenceInsert", [state[key], scale[key]], state[key].type) for key in scale
            }
            return tested["needs_coarse_pass"], tested | sequences

        empty = {
            key: self.add_operator("SequenceEmpty", [], helper.make_sequence_type_proto(type_proto))
            for key, type_proto in scale_types.items()
        }
        scales = self.add_loop(self.add_integer(refinement.MAX_COARSE_PASSES + 1), frame_state | empty, predict_scale)

        def get_scale(index: Value, group: str) -> Values:
            return {
                key: self.add_operator("SequenceAt", [scales[f"{group}.{key}"], index], type_proto)
                for key, type_proto in _select_group(scale_types, group).items()
            }

        def subtract(minuend: Value, subtrahend: Value) -> Value:
            return self.add_operator("Sub", [minuend, subtrahend], INTEGER_TYPE)

        one = self.add_integer(1)
        coarsest_index = subtract(self.add_operator("SequenceLength", [scales["outputs.residual"]], INTEGER_TYPE), one)

        def blend_scale(iteration: Value, coarse_outputs: Values) -> tuple[None, Values]:
            coarse_index = subtract(coarsest_index, iteration)
            fine_index = subtract(coarse_index, one)
            values: Values = {}
            shapes: dict[str, tuple[int, ...]] = {}
            for group, members, size in (
                ("outputs", get_scale(fine_index, "outputs"), _FRAME_SIZE),
                ("evidence", get_scale(fine_index, "evidence"), _GRID_SIZE),
                ("coarse_outputs", coarse_outputs, _COARSE_FRAME_SIZE),
                ("coarse_evidence", get_scale(coarse_index, "evidence"), _COARSE_GRID_SIZE),
            ):
                values |= _name_group(members, group)
                shapes |= _get_shapes(_name_group(members, group), size)
            return None, self.call_function(trace_function(_blend_scales, shapes), values)

        return self.add_loop(coarsest_index, get_scale(coarsest_index, "outputs"), blend_scale)

    def _add_correction(self, image: Value, frame_values: Values) -> Values:
        """Add the application of the groups `outputs` and `frame` of `frame_values` to the full-size `image`."""

        def add_stage(image_size: tuple[int, int]) -> Values:
            shapes = _get_shapes(frame_values, _FRAME_SIZE) | _get_shapes({"image": image}, image_size)
            return self.call_function(trace_function(self._finish_image, shapes), frame_values | {"image": image})

        if "outputs.hole" not in frame_values:
            return add_stage(_IMAGE_SIZE)
        # `Correction` treats a hole differently if it is not resized.
        is_same_size = self.add_size_comparison(image, frame_values["outputs.hole"])
        return self.add_if(is_same_size, lambda: add_stage(_FRAME_SIZE), lambda: add_stage(_IMAGE_SIZE))

    def _prepare_frame(self, inputs: Sample) -> Sample:
        sample = _complete_sample(inputs)
        size = compute_working_size(sample["left"].shape[1:], self._predictor.working.frame_width)
        crop_frame = self._predictor.create_cropper(self._predictor.resize_inputs(sample, size), _EXPOSURES)
        return {"image": sample["image"]} | _name_group(crop_frame(slice(None), slice(None)), "frame")

    def _predict_frame(self, frame: Sample) -> Sample:
        outputs = self._predictor.run_model(self._predictor.model, frame, is_upsampled=True)
        if "opacity" in outputs:
            outputs.pop("mask", None)  # the opacity replaces it after the refinement
        return outputs

    def _finish_image(self, tensors: Sample) -> Sample:
        outputs = _select_group(tensors, "outputs")
        if "frame.image" in tensors:
            outputs = refinement.remove_ghost(tensors["frame.image"], outputs)
        if "opacity" in outputs:
            outputs["mask"] = outputs["opacity"]
        image = tensors["image"]
        return _apply_correction(Correction(outputs, image.shape[1:]), image, self._predictor.working.gamma)


def _complete_sample(inputs: Sample) -> Sample:
    """Add the missing one of `image` and `left`, as a `Capture` does."""
    image = inputs["image"] if "image" in inputs else average_views(inputs)
    return {"left": image, "image": image} | inputs


def _test_evidence(tensors: Sample) -> Sample:
    """Return the group `scale`, with the supported outputs and their evidence, and the next coarser `frame`."""
    frame = _select_group(tensors, "frame")
    raw_outputs = _select_group(tensors, "outputs")
    outputs, evidence = refinement.apply_evidence(frame, dict(raw_outputs))
    has_change = refinement.compute_change(frame["image"], raw_outputs).any()  # the early exit of `refine_outputs`
    outputs = {key: values.where(has_change, raw_outputs[key]) for key, values in outputs.items()}
    return {
        "needs_coarse_pass": refinement.needs_coarse_pass(frame["image"], evidence),
        **_name_group(outputs, "scale.outputs"),
        **_name_group(vars(evidence), "scale.evidence"),
        **_name_group(refinement.downsample_inputs(frame), "frame"),
    }


def _blend_scales(tensors: Sample) -> Sample:
    return refinement.blend_scales(
        _select_group(tensors, "outputs"),
        Evidence(**_select_group(tensors, "evidence")),
        _select_group(tensors, "coarse_outputs"),
        Evidence(**_select_group(tensors, "coarse_evidence")),
    )


def _apply_correction(correction: Correction, image: Tensor, gamma: float) -> Sample:
    """Return `restored` and `mask` for a (C, H, W) `image`. `gamma` is the model's tone curve."""
    outputs = {}
    if correction.has_residual:
        exposure = _EXPOSURES["image"]
        normalized = exposure.normalize(image, gamma)
        corrected = correction.apply(normalized)
        outputs["restored"] = exposure.apply_change(image, normalized, corrected, gamma)
    if correction.has_mask:
        outputs["mask"] = correction.compute_mask()
    return outputs


def _get_shapes(values: Values, size: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    return {key: (value.channel_count, *size) for key, value in values.items()}


def _name_group[T](members: Mapping[str, T], group: str) -> dict[str, T]:
    return {f"{group}.{key}": member for key, member in members.items()}


def _select_group[T](members: Mapping[str, T], group: str) -> dict[str, T]:
    return {key.removeprefix(f"{group}."): member for key, member in members.items() if key.startswith(f"{group}.")}


def _cast_to_float64(number: Any) -> Any:
    return op.Cast(number, to=TensorProto.DOUBLE)
