from pathlib import Path
from types import SimpleNamespace

from dpobs.assembly.config import load_config
from dpobs.comparison.budget import TrainingBudget
from dpobs.comparison.caveats import CaveatKind, find_caveats
from dpobs.comparison.entries import ComparisonEntry
from dpobs.comparison.results import EntryResult
from dpobs.comparison.training import TrainedEntry
from dpobs.comparison.weights import LoadedWeights


def test_entries_with_different_training_get_caveats(completed, read_rows):
    caveats = {name: " ".join(row["marks"]) for name, row in read_rows(completed.output_directory).items()}
    assert caveats["one"] == caveats["two"] == ""
    assert "other data" in caveats["zoo_dprrn_compact"]
    assert "another budget: " in caveats["zoo_dprrn_compact"]
    assert "other crops" in caveats[completed.special_name]
    assert "other data" not in caveats[completed.special_name]


def test_early_stopped_fine_tuning_that_keeps_its_initial_weights_is_marked(tiny_config):
    config = load_config(tiny_config, {"load_from": "start.safetensors"})
    recipe = {"config": config, "step": 100, "steps": 200, "chosen_step": 0, "seconds": 9}
    weights = LoadedWeights(Path("best.safetensors"), "", SimpleNamespace(recipe=recipe))
    runs = [EntryResult(TrainedEntry(ComparisonEntry("tuned", config), weights))]
    actual = [caveat.kind for caveat in find_caveats(runs, runs, TrainingBudget(steps=200))]
    assert actual == [CaveatKind.STOPPED_EARLY, CaveatKind.PRETRAINED, CaveatKind.INITIAL_WEIGHTS]
