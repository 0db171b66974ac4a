"""Composing traced graphs with ONNX's control flow, on mappings of named values."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx.inliner
from onnx import TensorProto, helper

from dpobs.inference.onnx_filters import get_filter_functions
from dpobs.inference.onnx_tracing import OPSET_VERSION, TracedFunction
from dpobs.inference.traceable_filters import FILTER_DOMAIN

_STAGE_DOMAIN = "dpobs.stages"
_STANDARD_OPSET = helper.make_opsetid("", OPSET_VERSION)
_OPSETS = [_STANDARD_OPSET, helper.make_opsetid(FILTER_DOMAIN, 1), helper.make_opsetid(_STAGE_DOMAIN, 1)]
_BOOLEAN_TYPE = helper.make_tensor_type_proto(TensorProto.BOOL, [])
INTEGER_TYPE = helper.make_tensor_type_proto(TensorProto.INT64, [])


@dataclass(frozen=True)
class Value:
    """A tensor or a sequence in a graph.

    Attributes:
        name: Unique in the model.
        type: Without dimension names, from which ONNX Runtime infers wrong buffer sizes after a Fourier transform.
    """

    name: str
    type: onnx.TypeProto

    @property
    def channel_count(self) -> int:
        """The C of a ([N,] C, H, W) tensor."""
        return self.type.tensor_type.shape.dim[-3].dim_value


type Values = dict[str, Value]


class GraphBuilder:
    """Builds a model node by node. The nodes that a `body` function adds become the subgraph of its operator."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._values: list[Value] = []  # the outputs of `_nodes`
        self._functions = get_filter_functions()
        self._counter = itertools.count()

    def call_function(self, function: TracedFunction, inputs: Values) -> Values:
        """Add a call of `function`, which selects its arguments from `inputs`, and return its outputs."""
        graph = function.graph
        name = f"stage_{next(self._counter)}"
        constants = [helper.make_node("Constant", [], [tensor.name], value=tensor) for tensor in graph.initializer]
        input_names = [value.name for value in graph.input]
        output_names = [f"output.{key}" for key in function.output_types]
        copies = [  # a function cannot return one of its inputs directly
            helper.make_node("Identity", [value.name], [output_name])
            for value, output_name in zip(graph.output, output_names, strict=True)
        ]
        nodes = [*constants, *graph.node, *copies]
        self._functions.append(helper.make_function(_STAGE_DOMAIN, name, input_names, output_names, nodes, _OPSETS))
        arguments = [inputs[key] for key in function.input_keys]
        return self._add_node(name, arguments, function.output_types, domain=_STAGE_DOMAIN)

    def add_operator(
        self, operator: str, inputs: Sequence[Value], type_proto: onnx.TypeProto, **attributes: Any
    ) -> Value:
        """Add a standard `operator` with one output of `type_proto`."""
        return self._add_node(operator, inputs, {"": type_proto}, **attributes)[""]

    def add_integer(self, integer: int) -> Value:
        """Add a constant scalar."""
        return self.add_operator("Constant", [], INTEGER_TYPE, value_int=integer)

    def add_size_comparison(self, first: Value, second: Value) -> Value:
        """Add a Boolean scalar: whether two tensors have the same height and width."""
        size_type = helper.make_tensor_type_proto(TensorProto.INT64, [2])
        sizes = [self.add_operator("Shape", [value], size_type, start=-2) for value in (first, second)]
        is_equal = self.add_operator("Equal", sizes, helper.make_tensor_type_proto(TensorProto.BOOL, [2]))
        return self.add_operator("ReduceMin", [is_equal], _BOOLEAN_TYPE, keepdims=0)

    def add_scan(self, batch: Values, body: Callable[[Values], Values]) -> Values:
        """Apply `body` to every (C, H, W) sample of the (N, C, H, W) tensors in `batch`, and stack its outputs."""
        sample = self.create_values({key: _create_image_type(value.channel_count) for key, value in batch.items()})
        graph, outputs = self._build_subgraph(sample.values(), lambda: body(sample))
        types = {key: _create_image_type(value.channel_count, is_batch=True) for key, value in outputs.items()}
        return self._add_node("Scan", batch.values(), types, body=graph, num_scan_inputs=len(batch))

    def add_loop(
        self, max_iterations: Value, state: Values, body: Callable[[Value, Values], tuple[Value | None, Values]]
    ) -> Values:
        """Update `state` up to `max_iterations` times, and return its final values.

        Args:
            body: Maps the iteration index and the state to the condition for another iteration, and the next state.
                A condition of None is true.
        """
        types = {key: value.type for key, value in state.items()}
        index, condition = self.create_values({"index": INTEGER_TYPE, "condition": _BOOLEAN_TYPE}).values()
        current = self.create_values(types)

        def build_iteration() -> Values:
            next_condition, updated = body(index, current)
            return {"": next_condition or condition} | {key: updated[key] for key in state}

        graph, _ = self._build_subgraph([index, condition, *current.values()], build_iteration)
        true = self.add_operator(
            "Constant", [], _BOOLEAN_TYPE, value=helper.make_tensor("", TensorProto.BOOL, [], [True])
        )
        return self._add_node("Loop", [max_iterations, true, *state.values()], types, body=graph)

    def add_if(self, condition: Value, then_body: Callable[[], Values], else_body: Callable[[], Values]) -> Values:
        """Return the outputs of one of two bodies, which have the same keys."""
        then_graph, outputs = self._build_subgraph([], then_body)
        else_graph, _ = self._build_subgraph([], else_body)
        types = {key: value.type for key, value in outputs.items()}
        return self._add_node("If", [condition], types, then_branch=then_graph, else_branch=else_graph)

    def build_model(self, input_channels: Mapping[str, int], body: Callable[[Values], Values]) -> onnx.ModelProto:
        """Return the model that applies `body` to (N, C, H, W) inputs. It has standard operators only."""
        inputs = {
            name: Value(f"input.{name}", _create_image_type(channels, is_batch=True))
            for name, channels in input_channels.items()
        }
        graph, outputs = self._build_subgraph(inputs.values(), lambda: body(inputs))
        public_names = {value.name: key for key, value in inputs.items()}
        public_names |= {
            value.name: f"{key}_output" if key in inputs else key
            for key, value in zip(outputs, graph.output, strict=True)
        }
        for node in graph.node:
            for names in (node.input, node.output):
                names[:] = [public_names.get(name, name) for name in names]
        for value in (*graph.input, *graph.output):
            value.name = public_names[value.name]
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
        ir_version = helper.find_min_ir_version_for([_STANDARD_OPSET])
        model = helper.make_model(graph, functions=self._functions, opset_imports=_OPSETS, ir_version=ir_version)
        model = onnx.inliner.inline_local_functions(model)
        del model.opset_import[:]
        model.opset_import.append(_STANDARD_OPSET)
        return model

    def create_values(self, types: Mapping[str, onnx.TypeProto]) -> Values:
        """Return new values of `types`, which no node computes yet."""
        return {key: Value(f"value_{next(self._counter)}", type_proto) for key, type_proto in types.items()}

    def _add_node(
        self, operator: str, inputs: Iterable[Value], types: Mapping[str, onnx.TypeProto], **attributes: Any
    ) -> Values:
        outputs = self.create_values(types)
        input_names, output_names = ([value.name for value in values] for values in (inputs, outputs.values()))
        self._nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        self._values += outputs.values()
        return outputs

    def _build_subgraph(self, inputs: Iterable[Value], body: Callable[[], Values]) -> tuple[onnx.GraphProto, Values]:
        outer_scope = self._nodes, self._values
        self._nodes, self._values = [], []
        results = body()
        # Shape inference loses the rank of a sequence's elements, and then rejects a `Resize`.
        value_infos = _describe_values(self._values)
        # An output of a subgraph must be computed in it, and must not repeat.
        outputs = {key: self.add_operator("Identity", [value], value.type) for key, value in results.items()}
        name = f"graph_{next(self._counter)}"
        graph = helper.make_graph(
            self._nodes, name, _describe_values(inputs), _describe_values(outputs.values()), value_info=value_infos
        )
        self._nodes, self._values = outer_scope
        return graph, outputs


def _describe_values(values: Iterable[Value]) -> list[onnx.ValueInfoProto]:
    return [helper.make_value_info(value.name, value.type) for value in values]


def _create_image_type(channel_count: int, is_batch: bool = False) -> onnx.TypeProto:
    """Return the type of a float32 ([N,] C, H, W) tensor."""
    shape = [channel_count, None, None]
    return helper.make_tensor_type_proto(TensorProto.FLOAT, [None, *shape] if is_batch else shape)
