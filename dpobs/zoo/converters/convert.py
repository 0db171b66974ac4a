"""Conversion of an upstream checkpoint to a weights file."""

from dataclasses import replace
from pathlib import Path

from dpobs.assembly.components import get_working_space
from dpobs.assembly.config import load_config
from dpobs.io.weights import Weights, write_weights
from dpobs.models.loading import build_model_from_tensors
from dpobs.utils.validation import validate_choice
from dpobs.zoo.converters.architectures import ARCHITECTURES
from dpobs.zoo.converters.unpickling import read_upstream_checkpoint


def import_checkpoint(architecture_name: str, source: Path, output: Path) -> str:
    """Convert an upstream checkpoint to a weights file, without running any code from it.

    Args:
        architecture_name: A key of `ARCHITECTURES`.
        source: A pickled checkpoint or a safetensors file.
        output: The weights file to write.

    Returns:
        The name of the config that defines the model.

    Raises:
        DpobsError: If the architecture is unknown, or the checkpoint is unreadable or does not match it.
    """
    architecture = ARCHITECTURES[validate_choice("architecture", architecture_name, ARCHITECTURES)]
    state_dict, model_overrides = read_upstream_checkpoint(source, architecture)
    config = load_config(architecture.config, {"model": model_overrides})
    model = build_model_from_tensors(config["model"], state_dict, source)
    working_space = get_working_space(config)
    if architecture.frame_width:
        working_space = replace(working_space, frame_width=architecture.frame_width)
    write_weights(output, Weights(config["model"], working_space, model.state_dict(), {"imported_from": source.name}))
    return architecture.config
