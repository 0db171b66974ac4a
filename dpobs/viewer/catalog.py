"""The models that the page offers, in the order of its list."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from dpobs import zoo

_RECOMMENDED_MODELS = (zoo.DEFAULT_MODEL, "unveil_large", "dprrn_compact", "fence_pipeline_compact")
# A Segmenter restores nothing, and an Inpainter requires a hole, for which the page has no input.
_UNSUPPORTED_MODEL_TYPES = ("Segmenter", "Inpainter")


class ModelEntry(NamedTuple):
    """An option of the model list. `name` is the argument of `dpobs.load`, and `group` is the heading above it."""

    name: str
    purpose: str
    group: str


def list_models(user_models: Sequence[str]) -> list[ModelEntry]:
    """Return the recommended models, then `user_models`, then the other zoo restorers that need no download."""
    purposes = {
        name: entry.get("note", "").split(". ")[0]
        for name, entry in zoo.load_shipped_index()["models"].items()
        if entry["type"] not in _UNSUPPORTED_MODEL_TYPES and zoo.find_local_weights(name, entry)
    }
    groups = {
        "Recommended": [name for name in _RECOMMENDED_MODELS if name in purposes],
        "Added with --model": user_models,
        "Baselines and ablations": list(purposes),
    }
    entries: dict[str, ModelEntry] = {}
    for group, names in groups.items():
        for name in names:
            entries.setdefault(name, ModelEntry(name, purposes.get(name, "Your weights"), group))
    return list(entries.values())


def format_model_slug(model: str) -> str:
    """Return `model` as part of a file name. A path keeps its parent's name, since every run has a best.safetensors."""
    parts = Path(model.removesuffix(".safetensors")).parts[-2:]
    return re.sub(r"[^\w-]+", "_", "_".join(parts)).strip("_")
