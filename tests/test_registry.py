"""The registries that configs build components from."""

import pytest
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS
from torch import nn
from torch.utils.data import TensorDataset

from dpobs import DpobsError, apis, registry
from dpobs.evaluation import Evaluator


def test_every_registry_is_listed_and_has_components():
    registries = [value for value in vars(registry).values() if isinstance(value, registry.ComponentRegistry)]
    assert registries == list(registry.REGISTRIES)
    assert all(component_registry.get_components() for component_registry in registries)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (dict(type="Raindrop"), "did you mean 'Raindrops'"),
        (dict(type="Raindrops", distnace=1), "did you mean 'distance'"),
        (dict(type="os.system", command="true"), "unknown synthesizer 'os.system'"),
        (dict(type="Raindrops", _scope_="antigravity"), "argument '_scope_'"),
        (dict(distance=1), r"dict\(type="),
    ],
)
def test_build_rejects_unregistered_types_and_unknown_arguments(config, message):
    with pytest.raises(DpobsError, match=message):
        registry.SYNTHESIZERS.build(config)


class CustomMetric(BaseMetric):
    def process(self, data_batch, data_samples): ...

    def compute_metrics(self, results): ...


class IncompleteEvaluator(Evaluator):
    pass


@pytest.mark.parametrize(
    ("component_registry", "component", "message"),
    [
        (registry.EVALUATORS, CustomMetric, "subclasses BaseMetric, but must subclass dpobs.evaluation.Evaluator"),
        (registry.EVALUATORS, IncompleteEvaluator, "is abstract; implement __call__"),
        (registry.MODELS, nn.Identity, "must subclass dpobs.models.restorers.RestorationModel"),
        (registry.SYNTHESIZERS, nn.Identity, "must subclass dpobs.synthesis.Synthesizer"),
        (registry.DATASETS, TensorDataset, "must subclass dpobs.datasets.SampleSet"),
    ],
)
def test_class_without_the_contract_is_rejected(register, component_registry, component, message):
    with pytest.raises(DpobsError, match=message):
        component_registry.build(register(component_registry, component))


def test_metric_in_mmengine_registry_is_rejected_before_training(monkeypatch, tiny_config, tmp_path):
    monkeypatch.setitem(METRICS.module_dict, "CustomMetric", CustomMetric)
    config = apis.load_config(tiny_config, {"evaluators": [dict(type="CustomMetric")]})
    with pytest.raises(DpobsError, match=r"mmengine's METRICS.*as a dpobs\.evaluation\.Evaluator"):
        apis.train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_invalid_dataset_type_does_not_break_layout_detection(register, tiny_config, photos):
    register(registry.DATASETS, TensorDataset)
    assert type(apis.build_dataset(apis.load_config(tiny_config, data=photos), "train")).__name__ == "Photos"
