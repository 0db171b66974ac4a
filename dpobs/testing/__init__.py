"""Contract checks for plugin authors. Each takes a config, `dict(type=..., ...)`, and the built-in types pass them."""

from dpobs.testing.datasets import check_dataset
from dpobs.testing.networks import check_backbone, check_head
from dpobs.testing.objectives import check_evaluator, check_loss
from dpobs.testing.synthesizers import check_synthesizer

__all__ = ["check_backbone", "check_dataset", "check_evaluator", "check_head", "check_loss", "check_synthesizer"]
