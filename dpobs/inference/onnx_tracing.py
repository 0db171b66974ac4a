"""Tracing a function of named tensors into an ONNX graph with dynamic sizes."""

import logging
import operator
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, DeduplicateInitializersPass
from onnxscript import ir
from onnxscript import opset20 as op
from torch import Tensor, nn

from dpobs.errors import DpobsError
from dpobs.structures import Sample

OPSET_VERSION = 20
_OPTIMIZER_ZERO_TOLERANCE = 1e-8

type Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class TracedFunction:
    """The result of `trace_function`.

    Attributes:
        graph: Has no debug information.
        input_keys: In the order of the graph's inputs.
        output_types: By key, in the order of the graph's outputs. Dynamic dimensions have no names.
    """

    graph: onnx.GraphProto
    input_keys: list[str]
    output_types: dict[str, onnx.TypeProto]


class TracingError(DpobsError):
    """The exporter cannot express a function. The message is the first line of its reason."""


class _PositionalWrapper(nn.Module):
    """Gives `function` positional inputs."""

    def __init__(self, function: Callable[[Sample], Sample], shapes: Shapes, model: nn.Module | None) -> None:
        super().__init__()
        self.model = model
        self.function = function
        self.example_sizes = {name: shape[-2:] for name, shape in shapes.items()}

    def forward(self, *tensors: Tensor) -> Sample:
        inputs = dict(zip(self.example_sizes, tensors, strict=True))
        first_by_size: dict[tuple[int, ...], Tensor] = {}
        for name, tensor in inputs.items():
            first = first_by_size.setdefault(self.example_sizes[name], tensor)
            for axis in (-2, -1):
                torch._check(tensor.shape[axis] == first.shape[axis])
        return self.function(inputs)


def trace_function(
    function: Callable[[Sample], Sample],
    shapes: Shapes,
    model: nn.Module | None = None,
    translations: Mapping[Callable[..., Any], Callable[..., Any]] | None = None,
) -> TracedFunction:
    """Trace `function`, with every axis but the channels dynamic.

    A comparison of sizes keeps the outcome that it has for `shapes`.

    Args:
        function: Maps named tensors to named tensors.
        shapes: Example ([N,] C, H, W) shapes of its inputs. Inputs of one size must share their size in every call.
        model: The module whose parameters `function` reads.
        translations: The ONNX implementations that replace the exporter's, by operator.

    Raises:
        TracingError: If ONNX cannot express `function`.
    """
    dynamic_shapes = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis in range(len(shape)) if axis != len(shape) - 3}
        for shape in shapes.values()
    )
    try:
        with _suppress_exporter_output():
            program: Any = torch.onnx.export(
                _PositionalWrapper(function, shapes, model).eval(),
                tuple(torch.empty(shape) for shape in shapes.values()),
                dynamic_shapes=(dynamic_shapes,),
                opset_version=OPSET_VERSION,
                custom_translation_table={operator.floordiv: _translate_floor_divide, **(translations or {})},
                dynamo=True,
                optimize=False,
                verbose=False,
            )
            _optimize_program(program)
    except Exception as error:  # the exporter and its passes have no common exception class
        raise TracingError(str(error.__cause__ or error).strip().splitlines()[0]) from error
    graph = program.model_proto.graph
    for node in graph.node:
        del node.metadata_props[:]  # stack traces, which contain local paths
    del graph.value_info[:]
    output_keys = program.exported_program.call_spec.out_spec.context
    output_types = {
        key: _clear_dimension_names(value.type) for key, value in zip(output_keys, graph.output, strict=True)
    }
    return TracedFunction(graph, list(shapes), output_types)


def _optimize_program(program: Any) -> None:
    """Run the exporter's optimizer, around two of its defects."""
    onnxscript.optimizer.fold_constants(program.model)
    _protect_epsilons(program.model)
    # If a tensor is clamped twice, the fusions of the two `Clip` nodes would overwrite each other's bounds.
    DeduplicateInitializersPass()(program.model)
    CommonSubexpressionEliminationPass()(program.model)
    program.optimize()


def _protect_epsilons(model: Any) -> None:
    """Replace `Add` by `Sum` where it adds a tiny constant, which the optimizer would take for 0 and remove."""
    for node in model.graph:
        if node.op_type == "Add":
            constants = [ir.convenience.get_const_tensor(value) for value in node.inputs]
            scalars = [tensor.numpy().item() for tensor in constants if tensor is not None and tensor.size == 1]
            if any(0 < abs(scalar) <= _OPTIMIZER_ZERO_TOLERANCE for scalar in scalars):
                node.op_type = "Sum"


def _clear_dimension_names(type_proto: onnx.TypeProto) -> onnx.TypeProto:
    shape = [dimension.dim_value or None for dimension in type_proto.tensor_type.shape.dim]
    return onnx.helper.make_tensor_type_proto(type_proto.tensor_type.elem_type, shape)


def _translate_floor_divide(dividend: Any, divisor: Any) -> Any:
    """Replace the exporter's translation, which rounds negative sizes toward zero."""
    return op.Div(op.Sub(dividend, op.Mod(dividend, divisor)), divisor)


@contextmanager
def _suppress_exporter_output() -> Iterator[None]:
    """Silence logs and warnings, which concern only the exporter's internals."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)
