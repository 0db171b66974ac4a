"""Migrations of stored files to the current format version. They run on load and never rewrite a file."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

from torch import Tensor

# Version 1 stored the size of the training set only inside this description.
_V1_DATA_DESCRIPTION = re.compile(r"(?P<samples>\d+) .*?(?:from|of) (?P<scenes>\d+)")

_CONV_PAIR = {"first": "conv1", "second": "conv2"}
_RESAMPLING = {"down": "downsample", "up": "upsample"}
_FOURIER_LAYERS = _CONV_PAIR | {"narrow": "reduce", "mix": "spectral_conv", "widen": "expand"}

# Layer names of version 1 -> version 2, by registered type. A type's entry applies to every dotted component of its
# state-dict keys, except inside the components that its config nests, which have their own entries.
_V1_LAYER_RENAMES: dict[str, dict[str, str]] = {
    "AttentiveDiscriminator": {"map": "to_attention", "judge": "classifier"},
    "AttentiveGenerator": {
        "map": "to_attention",
        "rise_half": "upsample_half",
        "rise_full": "upsample_full",
        "quarter_picture": "to_quarter_image",
        "half_picture": "to_half_image",
    },
    "CCN": {**_CONV_PAIR, "older": "preprocess0", "newer": "preprocess1", "narrow": "reduce"},
    "ClippedHead": {"narrow": "reduce", "mix": "project"},
    "Concatenation": {"narrow": "reduce"},
    "CostVolume": _CONV_PAIR,
    "DGUNet": {
        **_CONV_PAIR,
        **_RESAMPLING,
        "step_slope": "step_prelu",
        "shallow_slope": "shallow_prelu",
        "middle_slope": "middle_prelu",
        "size": "step_size",
        "mix": "fuse",
        "join": "fuse",
        "picture": "to_image",
        "onward": "to_features",
    },
    "FFCUNet": _FOURIER_LAYERS,
    "LaMaGenerator": {**_FOURIER_LAYERS, **_RESAMPLING},
    "MPRNet": {
        **_RESAMPLING,
        "slope": "prelu",
        "join": "fuse",
        "picture": "to_image",
        "rise_encoded": "upsample_encoded",
        "rise_decoded": "upsample_decoded",
    },
    "NAFNet": {**_RESAMPLING, "spatial_mix": "spatial_depthwise"},
    "PlainUNet": {**_CONV_PAIR, "falls": "downsample", "rises": "upsample"},
    "RecurrentUNet": {"up": "upsample", "widen": "expand"},
    "Restormer": {**_RESAMPLING, "mix": "depthwise", "narrow": "reduce"},
    "UNetResBlock": {**_CONV_PAIR, "narrow": "reduce"},
}

# For the types whose config nests other components: config key -> regular expression of that component's module path.
_BRANCH_PATHS = {"backbone": r"branch\.backbone", "head": r"branch\.head"}
_V1_SUBMODULE_PATHS: dict[str, dict[str, str]] = {
    "Branch": {"backbone": "backbone", "head": "head"},
    "DPRRN": {"detector": r"detectors\.\w+", "remover": r"removers\.\w+", "fuser": "fuser"},
    "EndToEnd": _BRANCH_PATHS,
    "FFCUNet": {"fusion": r"fusions\.\d+"},
    "Inpainter": _BRANCH_PATHS,
    "SegmentThenInpaint": {"segmenter": "segmenter", "inpainter": "inpainter"},
    "Segmenter": {**_BRANCH_PATHS, "guide": "guide"},
    "Unveil": _BRANCH_PATHS,
}


def migrate_weights(
    version: int, metadata: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Bring the contents of a weights file or checkpoint to the current format version.

    Args:
        version: The file's `format_version`.
        metadata: The file's JSON metadata.
        tensors: All tensors of the file, including those under `resume/`.

    Returns:
        The migrated metadata, and the migrated tensors in their original order.
    """
    if version < 2:
        tensors = {_migrate_v1_tensor_key(key, metadata): tensor for key, tensor in tensors.items()}
        metadata = metadata | {"recipe": _migrate_v1_recipe(metadata.get("recipe", {}))}
    return metadata, tensors


def _migrate_v1_tensor_key(key: str, metadata: Mapping[str, Any]) -> str:
    prefix, separator, state_key = key.rpartition("/")
    if prefix in ("", "resume/model"):
        state_key = _rename_v1_layers(state_key, metadata["model"])
    elif prefix == "resume/adversary/model":
        state_key = _rename_v1_layers(state_key, _get_v1_discriminator_config(metadata))
    return prefix + separator + state_key  # optimizer state is keyed by parameter index, and needs no change


def _rename_v1_layers(key: str, config: Mapping[str, Any]) -> str:
    """Rename the layers in `key`, a state-dict key of the module that `config` builds."""
    type_name = config.get("type", "Branch")  # DPRRN's networks are configured without a type
    submodule_paths = _V1_SUBMODULE_PATHS.get(type_name, {})
    for argument, submodule_config in config.items():
        if isinstance(submodule_config, Mapping):
            # A plugin's module tree is unknown. By convention, the attribute has the name of the argument.
            path = submodule_paths.get(argument, rf"(?:\w+\.)*?{re.escape(argument)}")
            if match := re.match(rf"{path}\.", key):
                return match[0] + _rename_v1_layers(key[match.end() :], submodule_config)
    renames = _V1_LAYER_RENAMES.get(type_name, {})
    return ".".join(renames.get(name, name) for name in key.split("."))


def _get_v1_discriminator_config(metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the discriminator config of the stage that ran the checkpoint's last step."""
    recipe = metadata["recipe"]
    stages = [stage for stage in recipe["config"]["stages"].values() if stage is not None]
    for stage, last_step in zip(stages, accumulate(metadata["resume"]["plan"]["steps"]), strict=True):
        if recipe["step"] <= last_step:
            return stage["adversary"]["discriminator"]
    raise ValueError(f"step={recipe['step']} is beyond the last stage")


def _migrate_v1_recipe(recipe: dict[str, Any]) -> dict[str, Any]:
    recipe = dict(recipe)
    if counts := _V1_DATA_DESCRIPTION.match(recipe.get("data", "")):
        recipe["data_counts"] = {name: int(count) for name, count in counts.groupdict().items()}
    if recipe.get("plugins"):  # version 1 stored "plugin NAME" or "module NAME"
        recipe["plugins"] = {name: source.split(" ", 1) for name, source in recipe["plugins"].items()}
    return recipe
