"""The ONNX implementations of the placeholders in `traceable_filters`, on (C, H, W) tensors."""

from collections.abc import Sequence

import onnx
import onnxscript
from onnxscript import FLOAT, INT64
from onnxscript import opset20 as op

from dpobs.inference.traceable_filters import FILTER_DOMAIN

_script = onnxscript.script(onnxscript.values.Opset(FILTER_DOMAIN, 1), default_opset=op)


def get_filter_functions() -> list[onnx.FunctionProto]:
    """Return all functions of `FILTER_DOMAIN`."""
    functions = (build_filter_matrix, filter_separable, pool_rows, pool_average)
    protos = [function.to_function_proto() for function in functions]
    # onnxscript wraps every literal in a `CastLike`, for each of which ONNX Runtime logs a warning. All are int64.
    for node in (node for proto in protos for node in proto.node if node.op_type == "CastLike"):
        node.op_type = "Identity"
        del node.input[1]
    return protos


@_script
def build_filter_matrix(length: INT64, kernel: FLOAT) -> FLOAT:
    """Return the (length, length) matrix that applies `kernel` to a column, with `cv2.BORDER_REFLECT_101`."""
    radius = op.Size(kernel) / 2
    period = op.Max(2 * length - 2, 1)
    indices = op.Mod(op.Unsqueeze(op.Range(0, length, 1), [1]) + op.Range(-radius, radius + 1, 1), period)
    reflected = op.Min(indices, period - indices)
    zeros = op.ConstantOfShape(op.Expand(length, [2]))
    return op.ScatterElements(zeros, reflected, op.Expand(kernel, op.Shape(reflected)), axis=1, reduction="add")


@_script
def filter_separable(image: FLOAT, kernel: Sequence[float]) -> FLOAT:
    """Apply `kernel` along both axes, by matrix products, as a wide single-channel `Conv` is slow."""
    weights = op.Constant(value_floats=kernel)
    vertical = build_filter_matrix(op.Gather(op.Shape(image), 1), weights)
    horizontal = build_filter_matrix(op.Gather(op.Shape(image), 2), weights)
    return op.MatMul(op.MatMul(vertical, image), op.Transpose(horizontal, perm=[1, 0]))


@_script
def pool_rows(image: FLOAT, bin_count: INT64, max_weight: INT64) -> FLOAT:
    """Average the rows in `bin_count` bins, and transpose the result to (C, W, bin_count).

    Positions are in units of 1 / `bin_count` rows, which keeps them integers.
    """
    row_count = op.Gather(op.Shape(image), 1)
    starts = op.Unsqueeze(op.Range(0, bin_count, 1), [1]) * row_count
    rows = starts / bin_count + op.Range(0, row_count / bin_count + 2, 1)
    overlaps = op.Min((rows + 1) * bin_count, starts + row_count) - op.Max(rows * bin_count, starts)
    weights = op.Cast(op.Min(op.Max(overlaps, 0), max_weight), to=onnx.TensorProto.FLOAT)
    normalized = op.Unsqueeze(weights / op.ReduceSum(weights, [1]), [1])
    means = op.MatMul(normalized, op.Gather(image, op.Min(rows, row_count - 1), axis=1))
    return op.Transpose(op.Squeeze(means, [2]), perm=[0, 2, 1])


@_script
def pool_average(image: FLOAT, height: INT64, width: INT64, max_weight: int) -> FLOAT:
    """Pool to `height` and `width`. `max_weight=1` gives every overlapping pixel the same weight."""
    limit = op.Constant(value_int=max_weight)
    return pool_rows(pool_rows(image, height, limit), width, limit)
