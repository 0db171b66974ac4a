"""Builders for the model, datasets and evaluators of a loaded config."""

from collections.abc import Mapping, Sequence
from typing import Any, overload

import torch

from dpobs.datasets import DataOptions, RandomCrops, SampleSet, open_dataset
from dpobs.evaluation import Evaluator
from dpobs.io.splits import SPLITS
from dpobs.io.weights import WorkingSpace
from dpobs.models.restorers import RestorationModel
from dpobs.registry import EVALUATORS, MODELS
from dpobs.structures import DISPLAY_GAMMA, Size
from dpobs.utils.validation import build_from_config, validate_choice


def data_options(config: Mapping[str, Any]) -> DataOptions:
    """Return the `data` and `synthesis` sections of a loaded `config` as validated options."""
    return build_from_config(DataOptions, config["data"] | {"synthesis": config["synthesis"]})


def get_working_space(config: Mapping[str, Any]) -> WorkingSpace:
    """Return the frame width and gamma at which the model of a loaded `config` is trained."""
    return WorkingSpace(data_options(config).frame_width, DISPLAY_GAMMA)


def build_model(config: Mapping[str, Any]) -> RestorationModel:
    """Build the untrained model of a config on the CPU, leaving the caller's RNG state unchanged.

    Args:
        config: A config returned by `load_config`.

    Returns:
        The model, with the initial weights that training with `config["seed"]` starts from.

    Raises:
        DpobsError: If the `model` section has an unknown type or an invalid argument.
    """
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        # torch.manual_seed would also reseed the accelerators' generators, which are not forked here.
        torch.default_generator.manual_seed(config["seed"])
        return MODELS.build(config["model"])


def build_evaluators(config: Mapping[str, Any]) -> list[Evaluator]:
    """Build the `evaluators` of a loaded `config`, in order."""
    return [EVALUATORS.build(evaluator) for evaluator in config["evaluators"]]


@overload
def build_dataset(config: Mapping[str, Any], split: str, crop: None = None) -> SampleSet: ...
@overload
def build_dataset(config: Mapping[str, Any], split: str, crop: Sequence[int]) -> RandomCrops: ...
def build_dataset(config: Mapping[str, Any], split: str, crop: Sequence[int] | None = None) -> SampleSet | RandomCrops:
    """Build one split of the dataset of a config, as a `torch.utils.data.Dataset` of dicts of (C, H, W) tensors.

    Args:
        config: A config returned by `load_config`.
        split: "train", "val" or "test".
        crop: The (width, height) of random crops, which are new on every access. None gives fixed full frames.

    Raises:
        DpobsError: If an argument or the `data` or `synthesis` section is invalid, or `data.root` holds no
            supported dataset.
    """
    dataset = open_dataset(data_options(config), validate_choice("split", split, SPLITS))
    return dataset if crop is None else RandomCrops(dataset, Size.from_config("crop", crop))
