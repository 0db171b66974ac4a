"""The convolutional LSTM (Shi et al., NeurIPS 2015), without peephole connections."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dpobs.models.layers.plain import build_conv


class LSTMState(NamedTuple):
    """The hidden state, which is also the output, and the cell state. Both are (B, C, H, W)."""

    hidden: Tensor
    cell: Tensor


class ConvLSTM(nn.Module):
    """A convolutional LSTM cell. The gate order is that of `nn.LSTMCell`: input, forget, candidate, output.

    Args:
        channels: Channels of both the input and the state.
        gate_activation: Activation of the input, forget and output gates.
    """

    def __init__(self, channels: int, gate_activation: Callable[[Tensor], Tensor] = torch.sigmoid) -> None:
        super().__init__()
        self.gate_activation = gate_activation
        self.from_input = build_conv(channels, 4 * channels)
        self.from_hidden = build_conv(channels, 4 * channels, bias=False)

    def forward(self, features: Tensor, state: LSTMState | None) -> LSTMState:
        """Run one time step.

        Args:
            features: (B, C, H, W).
            state: The previous state. None means zeros, and skips the recurrent convolution.

        Returns:
            The next state.
        """
        gates = self.from_input(features)
        if state is not None:
            gates = gates + self.from_hidden(state.hidden)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = self.gate_activation(input_gate) * candidate.tanh()
        if state is not None:
            cell = cell + self.gate_activation(forget_gate) * state.cell
        return LSTMState(self.gate_activation(output_gate) * cell.tanh(), cell)


def apply_keras_hard_sigmoid(values: Tensor) -> Tensor:
    """Apply the hard sigmoid of Keras 2, whose slope is 1/5. The slope of `F.hardsigmoid` is 1/6."""
    return F.hardsigmoid(1.2 * values)
