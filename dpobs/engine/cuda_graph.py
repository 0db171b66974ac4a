"""Replaying a whole training step as one CUDA graph, which removes the cost of launching its kernels."""

from collections.abc import Callable

import torch
from torch import Tensor

from dpobs.structures import Sample

_WARMUP_CALLS = 2  # compilation, cuDNN's algorithm search and the optimizer's lazy state cannot be captured


class CudaGraphFunction:
    """Calls `function` normally at first, then captures it and replays the graph.

    Args:
        function: Maps a batch of fixed shapes to a tensor. It must not read tensor values on the host, and its Python
            code does not run during a replay.
    """

    def __init__(self, function: Callable[[Sample], Tensor]) -> None:
        self.function = function
        self._stream = torch.cuda.Stream()
        self._warmup_calls_left = _WARMUP_CALLS
        self.release()

    def release(self) -> None:
        """Free the graph and its memory pool. The next call captures again."""
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: Sample = {}
        self._output = torch.empty(0)

    def __call__(self, batch: Sample) -> Tensor:
        """Return `function(batch)`."""
        if self._warmup_calls_left:
            self._warmup_calls_left -= 1
            return self._run_on_capture_stream(batch)
        if self._graph is None:
            self._inputs = {name: values.clone() for name, values in batch.items()}
            self._graph = torch.cuda.CUDAGraph()
            # The data loader's thread keeps pinning memory during the capture, which the global mode would forbid.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self.function(self._inputs)
        for name, values in self._inputs.items():
            values.copy_(batch[name])
        self._graph.replay()
        return self._output.clone()

    def _run_on_capture_stream(self, batch: Sample) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self.function(batch)
        torch.cuda.synchronize()
        return output
