"""Evaluating weights on a config's dataset."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dpobs.assembly.components import build_evaluators, data_options
from dpobs.assembly.diff import diff_configs
from dpobs.datasets import SampleSet, open_dataset
from dpobs.datasets.leakage import find_seen_scenes, validate_pairs_are_clean
from dpobs.datasets.scene_record import SceneRecord, get_inherited_scenes
from dpobs.datasets.verification import verify_files
from dpobs.engine.environment import Environment
from dpobs.errors import DpobsError
from dpobs.evaluation.evaluate import EvaluationResult, evaluate_dataset
from dpobs.inference.predictor import Predictor
from dpobs.io.encoding import Encoding
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.listing import summarize_items
from dpobs.io.sample_files import make_sample_names, validate_outside_data
from dpobs.io.weights import read_weights
from dpobs.structures import Sample
from dpobs.utils import dist
from dpobs.visualization.figures import draw_result_row
from dpobs.zoo import find_weights

_SAVED_KEYS = ("restored", "mask")

_logger = logging.getLogger("dpobs")


def evaluate(
    config: Mapping[str, Any],
    weights: str | Path,
    *,
    split: str = "test",
    precision: str = "exact",
    device: str | None = None,
    show_dir: Path | None = None,
    save_dir: Path | None = None,
    clean_pairs: bool = False,
    allow_seen_scenes: bool = False,
    on_progress: Callable[[int, int], None] = lambda completed, total: None,
) -> EvaluationResult:
    """Evaluate `weights` with the dataset and evaluators of `config`.

    Args:
        config: A loaded config.
        weights: A weights file or a zoo name. Unless imported, the weights must be of the config's model.
        split: "train", "val" or "test".
        precision: "fast" or "exact".
        device: A torch device name. None selects the GPU if there is one.
        show_dir: If set, a figure of each sample is written to this directory.
        save_dir: If set, each prediction is written to `restored/NAME.png` and `mask/NAME.png` in this directory,
            with 16 bits. NAME is the scene name, with a counter if several samples share it.
        clean_pairs: Pairs without ground truth are clean scenes. Implied if the weights were trained on them.
        allow_seen_scenes: Evaluate scenes that the weights were trained on, or for "test" also validated on.
        on_progress: Called after each sample with its number, counted from 1, and the dataset's length.

    Returns:
        The metrics of the predictions and of the input baseline.

    Raises:
        DpobsError: If the weights or the data cannot be read, the weights are of a different model or have seen a
            scene, pairs may be obstructed, no metric applies, or an output directory is inside the dataset.
    """
    prediction_directories = [save_dir / key for key in _SAVED_KEYS] if save_dir else []
    for output_directory in filter(None, (show_dir, *prediction_directories)):
        validate_outside_data(output_directory, config["data"].get("root"))
    Environment.from_config(config).init_distributed(config.get("launcher"), device)
    weights_path = find_weights(weights)
    stored_weights = read_weights(weights_path)
    predictor = Predictor.from_weights(stored_weights, weights_path, device, precision)
    changes = list(diff_configs(stored_weights.model, config["model"], "model"))
    if changes and "imported_from" not in stored_weights.recipe:
        raise DpobsError(
            f"{weights}: does not match the model of the config: {changes[0]}; pass the config it was trained with"
        )

    scene_record = SceneRecord.from_recipe(stored_weights.recipe)
    dataset = open_dataset(replace(data_options(config), scene_record=scene_record, clean_pairs=clean_pairs), split)
    validate_pairs_are_clean(dataset, scene_record.scenes)
    dataset.validate_model_inputs(predictor.model.inputs)
    if not allow_seen_scenes:
        _reject_seen_scenes(dataset, scene_record, get_inherited_scenes(stored_weights.recipe), weights)
    verify_files(dataset)
    if dist.is_main_process():
        for note in dataset.notes:
            _logger.warning(note)

    sample_names = make_sample_names([dataset.scene_name(index) for index in range(len(dataset))])

    def report_sample(index: int, sample: Sample, prediction: Sample) -> None:
        if show_dir is not None:
            write_image(show_dir / f"{index:04d}.png", DecodedImage(draw_result_row(sample, prediction)))
        if save_dir is not None:
            _save_prediction(save_dir, sample_names[index], prediction)
        on_progress(index + 1, len(dataset))

    result = evaluate_dataset(predictor, dataset, build_evaluators(config), report_sample)
    if not result.metrics:
        raise DpobsError(f"{weights}: the data has no ground truth for this model's outputs; use data that has it")
    return result


def _save_prediction(directory: Path, name: str, prediction: Sample) -> None:
    encoding = Encoding.from_bit_depth(16)
    for key in _SAVED_KEYS:
        if key in prediction:
            write_image(directory / key / f"{name}.png", DecodedImage(encoding.encode(prediction[key])))


def _reject_seen_scenes(
    dataset: SampleSet, record: SceneRecord, inherited_scenes: frozenset[str], weights: str | Path
) -> None:
    if dataset.split == "test":
        fingerprints = record.scenes | inherited_scenes
    elif dataset.split == "val" and record.val_scenes is not None:
        fingerprints = record.scenes - record.val_scenes
    else:
        return  # the caller asks for training scenes, or the record does not tell them from validation scenes
    if seen_scenes := find_seen_scenes(dataset, fingerprints):
        raise DpobsError(
            f"{weights}: was trained or validated on {len(seen_scenes)} scene(s) of the {dataset.split} split: "
            f"{summarize_items(seen_scenes)}; evaluate other scenes, or pass --allow-seen-scenes"
        )
