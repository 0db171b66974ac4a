"""Conversion between nested training state and the flat `prefix/name` tensor keys of a checkpoint."""

from collections import defaultdict

from torch import Tensor
from torch.optim import Optimizer

type FlatState = dict[str, Tensor]


def add_prefix(prefix: str, tensors: FlatState) -> FlatState:
    """Prepend `prefix/` to every key."""
    return {f"{prefix}/{key}": tensor for key, tensor in tensors.items()}


def extract_prefix(prefix: str, tensors: FlatState) -> FlatState:
    """Return the tensors whose key starts with `prefix/`, with that prefix removed."""
    return {key.removeprefix(f"{prefix}/"): tensor for key, tensor in tensors.items() if key.startswith(f"{prefix}/")}


def flatten_optimizer_state(optimizer: Optimizer) -> FlatState:
    """Return the per-parameter state under the keys `optimizer/{parameter_index}/{name}`."""
    tensors: FlatState = {}
    for parameter_index, state in optimizer.state_dict()["state"].items():
        tensors |= add_prefix(f"optimizer/{parameter_index}", state)
    return tensors


def load_optimizer_state(optimizer: Optimizer, tensors: FlatState) -> None:
    """Load the keys of `flatten_optimizer_state`, ignoring others. Hyperparameters keep their configured values."""
    states: defaultdict[int, FlatState] = defaultdict(dict)
    for key, tensor in extract_prefix("optimizer", tensors).items():
        parameter_index, name = key.split("/")
        states[int(parameter_index)][name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
