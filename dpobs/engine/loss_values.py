"""The losses of one training step."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from torch import Tensor


class LossValues(Mapping[str, float]):
    """Losses by name that stay on the device until one is read, because reading waits for the step to finish.

    Args:
        names: The N loss names.
        tensor: Their (N,) values.
    """

    def __init__(self, names: Sequence[str], tensor: Tensor) -> None:
        self.names = tuple(names)
        self.tensor = tensor

    @cached_property
    def _values(self) -> dict[str, float]:
        return dict(zip(self.names, self.tensor.tolist(), strict=True))

    def __getitem__(self, name: str) -> float:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        return repr(self._values)
