"""The test sets and the evaluation protocol that all entries share."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from dpobs.assembly.components import build_evaluators, data_options
from dpobs.assembly.config import load_config, merge_options
from dpobs.assembly.diff import diff_configs
from dpobs.comparison.entries import ComparisonEntry
from dpobs.datasets import DataOptions, SampleSet, open_dataset
from dpobs.datasets.discovery import CLEAN_PAIRS, discover_files
from dpobs.datasets.leakage import find_seen_scenes, validate_pairs_are_clean
from dpobs.datasets.scene_record import SceneRecord
from dpobs.datasets.templates import has_ground_truth, has_inputs
from dpobs.datasets.verification import verify_files
from dpobs.errors import DpobsError
from dpobs.evaluation import Evaluator
from dpobs.evaluation.evaluate import EvaluationResult, evaluate_dataset
from dpobs.io.listing import summarize_items
from dpobs.utils.validation import validate_choice

_DEFAULT_TEST_SET_NAME = "test"
_MISMATCH_REMEDY = "compare them separately, or define one test set for all with --test-config"

_logger = logging.getLogger("dpobs")


@dataclass(frozen=True)
class TestSet:
    """A fixed set of samples and how they are evaluated.

    Attributes:
        dataset: The samples.
        protocol: The config's `evaluators` section.
        evaluators: The evaluators built from `protocol`.
        input_baseline: The metrics of the unprocessed input. Its `data_hash` identifies the samples.
    """

    dataset: SampleSet
    protocol: Sequence[Mapping[str, Any]]
    evaluators: Sequence[Evaluator]
    input_baseline: EvaluationResult


def resolve_test_configs(
    entries: Sequence[ComparisonEntry], test_config: str | None, options: Mapping[str, Any], data: Path | None
) -> dict[str, dict[str, Any]]:
    """Return the configs that define the test sets, by name.

    These are `test_config` if it is set, else the entries' valid configs, else the configs stored in their weights.
    The dotted overrides `options` and the dataset root `data` apply to all of them.

    Raises:
        DpobsError: If there is no such config.
    """
    if test_config:
        return {test_config: load_config(test_config, options, data)}
    if configs := {entry.name: entry.config for entry in entries if entry.config and not entry.failures}:
        return configs
    stored_configs = {
        entry.name: merge_options(_forget_clean_pairs(entry.weights.recipe["config"]), options, data)
        for entry in entries
        if entry.weights and "config" in entry.weights.recipe
    }
    if not stored_configs:
        raise DpobsError("imported weights store no config that defines a test set; pass one with --test-config")
    return stored_configs


def build_test_sets(
    configs: Mapping[str, Mapping[str, Any]],
    directories: Mapping[str, Path],
    entries: Sequence[ComparisonEntry],
    clean_pairs: bool = False,
) -> dict[str, TestSet]:
    """Open the test sets and evaluate their input baselines.

    Args:
        configs: The result of `resolve_test_configs`.
        directories: Test directories by test set name. If empty, the test split of the training data is used.
        entries: A directory that declares no splits is used whole, unless one of these has seen a scene in it.
        clean_pairs: Pairs without ground truth are clean scenes, even if no entry was trained on them.

    Raises:
        DpobsError: If the configs differ in their evaluators or their test pixels, or pairs may be obstructed.
    """
    reference_name, reference = next(iter(configs.items()))
    for name, config in configs.items():
        if config["evaluators"] != reference["evaluators"]:
            raise DpobsError(
                f"{name}: its protocol (evaluators) differs from that of {reference_name}; {_MISMATCH_REMEDY}"
            )
    evaluators = build_evaluators(reference)
    scene_record = _merge_scene_records(entries)
    sources: Mapping[str, Path | None] = directories or {_DEFAULT_TEST_SET_NAME: None}
    test_sets = {}
    for name, directory in sources.items():
        open_test_dataset = partial(
            _open_test_dataset, directory=directory, record=scene_record, clean_pairs=clean_pairs
        )
        dataset = open_test_dataset(reference)
        validate_pairs_are_clean(dataset, scene_record.scenes)
        verify_files(dataset)
        for note in dataset.notes:
            _logger.warning("%s: %s", name, note)
        input_baseline = evaluate_dataset(lambda sample: {"restored": sample["image"]}, dataset, evaluators)
        _validate_same_test_data(configs, open_test_dataset, input_baseline.data_hash)
        test_sets[name] = TestSet(dataset, reference["evaluators"], evaluators, input_baseline)
    return test_sets


def validate_metric_names(metrics: Sequence[str], test_sets: Mapping[str, TestSet]) -> None:
    """Raise `DpobsError` if a name in `metrics` is not computed on any of the `test_sets`."""
    if not metrics:
        return
    available: set[str] = set()
    for test_set in test_sets.values():
        available.update(test_set.input_baseline.metrics)
        # The input baseline predicts no mask, so a perfect prediction is evaluated to find the remaining names.
        sample = test_set.dataset[0]
        perfect_prediction = sample | {"restored": sample["clean"]}
        for evaluator in test_set.evaluators:
            if evaluator.reads in perfect_prediction:
                available.update(evaluator.compute_sample_metrics(perfect_prediction, sample))
    for metric in metrics:
        validate_choice("metric on this data", metric, available)


def validate_no_leakage(entries: Sequence[ComparisonEntry], test_sets: Mapping[str, TestSet]) -> None:
    """Raise `DpobsError` if an entry is trained or validated on a scene of one of the `test_sets`."""
    for entry in entries:
        for name, test_set in test_sets.items():
            if leaked := find_seen_scenes(test_set.dataset, entry.seen_scenes | entry.inherited_scenes):
                raise DpobsError(
                    f"{entry.name}: is trained or validated on {len(leaked)} scene(s) of the test set '{name}': "
                    f"{summarize_items(leaked)}; test on other scenes"
                )


def _forget_clean_pairs(config: dict[str, Any]) -> dict[str, Any]:
    """Drop a stored config's claim that its pairs are clean, which says nothing about another directory."""
    if config["data"].get("type") != CLEAN_PAIRS:
        return config
    return config | {"data": config["data"] | {"type": None}}


def _merge_scene_records(entries: Sequence[ComparisonEntry]) -> SceneRecord:
    """Return the scenes of all entries. The version 1 split applies only if every entry was trained with it."""
    has_only_v1_splits = all(entry.weights and "val_scenes" not in entry.weights.recipe for entry in entries)
    scenes = frozenset().union(*(entry.seen_scenes for entry in entries))
    return SceneRecord(scenes, None if has_only_v1_splits else frozenset())


def _validate_same_test_data(
    configs: Mapping[str, Mapping[str, Any]],
    open_test_dataset: Callable[[Mapping[str, Any]], SampleSet],
    expected_hash: str,
) -> None:
    """Check that every config produces the test pixels of the first, whose data hash is `expected_hash`."""
    (reference_name, reference), *others = configs.items()
    reference_settings = _get_sample_settings(reference)
    verified_settings = [reference_settings]
    for name, config in others:
        settings = _get_sample_settings(config)
        if settings in verified_settings:
            continue
        # Different settings can produce the same pixels: a stored dataset ignores `synthesis`, for example.
        dataset = open_test_dataset(config)
        if evaluate_dataset(lambda sample: {}, dataset, []).data_hash != expected_hash:
            change = next(diff_configs(reference_settings, settings))
            raise DpobsError(
                f"{name}: its test data differ from those of {reference_name} ({change}); {_MISMATCH_REMEDY}"
            )
        verified_settings.append(settings)


def _get_sample_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that test samples may depend on. Transforms apply to training samples only."""
    return {"synthesis": config["synthesis"], "data": config["data"] | {"transforms": None}}


def _open_test_dataset(
    config: Mapping[str, Any], directory: Path | None, record: SceneRecord, clean_pairs: bool
) -> SampleSet:
    options = replace(data_options(config), scene_record=record, clean_pairs=clean_pairs)
    if directory is None:
        return open_dataset(options, "test")
    if str(directory) != options.root:
        options = _move_to_test_directory(options, directory)
    unsplit_dataset = open_dataset(replace(options, unseen=True, scene_record=None), "test")
    if not find_seen_scenes(unsplit_dataset, record.scenes):
        return unsplit_dataset
    return open_dataset(options, "test")


def _move_to_test_directory(options: DataOptions, directory: Path) -> DataOptions:
    """Keep `data.layout` only where it matches files, and never extend a claim that training scenes are clean."""
    moved = replace(options, root=str(directory), type=None)
    if not options.layout:
        return moved
    describes_clean_training_scenes = (
        options.root and has_ground_truth(options.layout) and not has_inputs(options.layout)
    )
    if describes_clean_training_scenes or not discover_files(moved).captures:
        return replace(moved, layout=None)
    return moved
