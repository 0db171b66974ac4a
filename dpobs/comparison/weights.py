"""An entry's weights, read once and reused for evaluation and benchmarking."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from dpobs.inference.predictor import Predictor
from dpobs.io.atomic import compute_sha256
from dpobs.io.weights import Weights, read_weights_with_final_recipe


@dataclass(frozen=True)
class LoadedWeights:
    """The path, SHA-256 and content of a weights file."""

    path: Path
    sha256: str
    content: Weights = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a weights file or a checkpoint. Optimizer state is dropped, since all entries stay in memory.

        Raises:
            DpobsError: If the file is missing or corrupt.
        """
        content = replace(read_weights_with_final_recipe(path), resume_tensors={})
        return cls(path, compute_sha256(path), content)

    @property
    def recipe(self) -> dict[str, Any]:
        """The training metadata. Imported weights have no "config" key in it."""
        return self.content.recipe

    def build_predictor(self, device: str | None, precision: str) -> Predictor:
        """Build a new predictor on `device`, with `precision` "exact" or "fast"."""
        return Predictor.from_weights(self.content, self.path, device, precision)
