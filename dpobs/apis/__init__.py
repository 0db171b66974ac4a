"""The functions that scripts and the command line call.

Each function's module is imported on first access. Listing the zoo therefore does not import torch, and restoring does
not import the training stack.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dpobs.apis.check import check_directory
    from dpobs.apis.comparison import compare
    from dpobs.apis.demo import run_demo
    from dpobs.apis.inspection import compute_complexity, format_config
    from dpobs.apis.listing import list_components, list_models
    from dpobs.apis.restoration import restore_capture, restore_directory
    from dpobs.apis.synthesis import preview_dataset, synthesize_dataset
    from dpobs.assembly.components import build_dataset, build_model
    from dpobs.assembly.config import load_config
    from dpobs.engine.testing import evaluate
    from dpobs.engine.training import train
    from dpobs.inference.export import export_onnx
    from dpobs.zoo import fetch_weights
    from dpobs.zoo.converters.convert import import_checkpoint
    from dpobs.zoo.publish import publish_weights
else:  # hidden from type checkers, which would otherwise accept any misspelled attribute

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_FUNCTION:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_MODULE_BY_FUNCTION[name]), name)

    def __dir__() -> list[str]:
        return list(__all__)


__all__ = [
    "build_dataset",
    "build_model",
    "check_directory",
    "compare",
    "compute_complexity",
    "evaluate",
    "export_onnx",
    "fetch_weights",
    "format_config",
    "import_checkpoint",
    "list_components",
    "list_models",
    "load_config",
    "preview_dataset",
    "publish_weights",
    "restore_capture",
    "restore_directory",
    "run_demo",
    "synthesize_dataset",
    "train",
]

_MODULE_BY_FUNCTION = {
    "build_dataset": "dpobs.assembly.components",
    "build_model": "dpobs.assembly.components",
    "check_directory": "dpobs.apis.check",
    "compare": "dpobs.apis.comparison",
    "compute_complexity": "dpobs.apis.inspection",
    "evaluate": "dpobs.engine.testing",
    "export_onnx": "dpobs.inference.export",
    "fetch_weights": "dpobs.zoo",
    "format_config": "dpobs.apis.inspection",
    "import_checkpoint": "dpobs.zoo.converters.convert",
    "list_components": "dpobs.apis.listing",
    "list_models": "dpobs.apis.listing",
    "load_config": "dpobs.assembly.config",
    "preview_dataset": "dpobs.apis.synthesis",
    "publish_weights": "dpobs.zoo.publish",
    "restore_capture": "dpobs.apis.restoration",
    "restore_directory": "dpobs.apis.restoration",
    "run_demo": "dpobs.apis.demo",
    "synthesize_dataset": "dpobs.apis.synthesis",
    "train": "dpobs.engine.training",
}
