"""Measure a model's inference cost on one capture."""

import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

from dpobs.comparison.weights import LoadedWeights
from dpobs.inference.predictor import Predictor
from dpobs.structures import Sample

# Timing stops at whichever limit is reached first.
_MAX_TIMED_RUNS = 9
_MAX_TIMED_SECONDS = 3


@dataclass(frozen=True)
class InferenceCost:
    """The cost of one prediction. The field names are keys in results.json.

    Attributes:
        macs: Multiply-accumulate operations of convolutions and matrix products.
        latency_seconds: The median wall time at fast precision.
        peak_bytes: The size of the weights plus the peak size of live tensors, at fast precision.
    """

    macs: int
    latency_seconds: float
    peak_bytes: int


class _PeakTensorMemory(TorchDispatchMode):
    """Tracks the peak size of live tensors allocated in its scope.

    The process's peak memory is unsuitable, because it includes the allocations of earlier entries.
    """

    def __init__(self) -> None:
        super().__init__()
        self.peak_bytes = 0
        self._storage_bytes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **(kwargs or {}))
        # A storage that first appears as an input was allocated outside the scope, so it and its views count as 0.
        for storage in _list_storages((args, kwargs)):
            self._storage_bytes.setdefault(storage, 0)
        for storage in _list_storages(result):
            self._storage_bytes.setdefault(storage, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, sum(self._storage_bytes.values()))
        return result


def measure_cost(weights: LoadedWeights, device: str | None, sample: Sample) -> InferenceCost:
    """Benchmark the model of `weights` on `device`, with `sample` as the input."""
    exact_predictor = weights.build_predictor(device, "exact")
    fast_predictor = weights.build_predictor(device, "fast")
    macs = count_macs(exact_predictor, sample)  # the counter has no formulas for the fast path's operators
    with _PeakTensorMemory() as memory:
        fast_predictor(sample)
    weight_bytes = sum(tensor.nbytes for tensor in fast_predictor.model.state_dict().values())
    return InferenceCost(
        macs=macs,
        latency_seconds=_measure_latency(fast_predictor, sample),
        peak_bytes=weight_bytes + memory.peak_bytes,
    )


def count_macs(predict: Callable[[Sample], Sample], inputs: Sample) -> int:
    """Return the multiply-accumulate operations of the convolutions and matrix products in `predict(inputs)`."""
    with FlopCounterMode(display=False) as flop_counter:
        predict(inputs)
    return flop_counter.get_total_flops() // 2


def _measure_latency(predictor: Predictor, sample: Sample) -> float:
    predictor(sample)  # warm-up
    durations: list[float] = []
    while len(durations) < _MAX_TIMED_RUNS and sum(durations) < _MAX_TIMED_SECONDS:
        start = time.perf_counter()
        predictor(sample)  # copying the result to the CPU synchronizes the GPU
        durations.append(time.perf_counter() - start)
    return median(durations)


def _list_storages(tree: Any) -> list[Any]:
    return [leaf.untyped_storage() for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
