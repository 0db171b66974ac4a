"""List the zoo's models and the registered components. Importing this module does not import torch."""

import inspect
from typing import Literal, NamedTuple

from dpobs import plugins, zoo


class ModelInfo(NamedTuple):
    """One zoo model.

    Attributes:
        name: The name that `dpobs.load` accepts.
        availability: "cached" if the weights are on this machine, "download" if they come from their authors' URL,
            and "mirror" if they require `DPOBS_ZOO_URL`.
        note: A one-line description.
    """

    name: str
    availability: Literal["cached", "download", "mirror"]
    note: str


class ComponentInfo(NamedTuple):
    """One registered type, with the package that provides it and the first line of its docstring."""

    name: str
    source: plugins.ComponentSource
    summary: str


def list_models() -> list[ModelInfo]:
    """Return the zoo's models in index order, without downloading anything."""
    models = []
    for name, entry in zoo.load_shipped_index()["models"].items():
        if zoo.find_local_weights(name, entry):
            models.append(ModelInfo(name, "cached", entry["note"]))
        else:
            models.append(ModelInfo(name, "download" if "url" in entry else "mirror", entry["note"]))
    return models


def list_components() -> dict[str, list[ComponentInfo]]:
    """Import the installed plugins and return each registry's components, sorted by name.

    A plugin that fails to import is skipped and recorded in `dpobs.plugins.import_errors`.
    """
    from dpobs.registry import REGISTRIES

    plugins.load_installed_plugins()
    return {
        registry.name: [_describe_component(*item) for item in sorted(registry.get_components().items())]
        for registry in REGISTRIES
    }


def _describe_component(name: str, component: object) -> ComponentInfo:
    summary = inspect.cleandoc(component.__doc__ or "").partition("\n")[0]
    return ComponentInfo(name, plugins.get_source(component.__module__), summary)
