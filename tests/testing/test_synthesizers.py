import pytest
import torch

from dpobs import DpobsError
from dpobs.registry import SYNTHESIZERS
from dpobs.synthesis import Layer, Synthesizer, smooth_noise
from dpobs.testing import check_synthesizer

RAINDROPS = dict(type="Raindrops", running=0.5, highlights=0.5, tilted=0.5)
FENCE = dict(type="Fence")


class StubSynthesizer(Synthesizer):
    """Renders spots, with the contract violation that `violation` names."""

    def __init__(self, violation):
        self.violation = violation

    def draw(self, rng, camera, window):
        return {"seed": rng.integers(1000)}

    def render(self, parameters, shot):
        seed = shot.batch(parameters)["seed"]
        x, y = shot.on_pane(0.2)
        opacity = smooth_noise(x / 8, y / 8, seed) < 0.1
        valid = Layer.painted(0.7 + seed / 4000, opacity, 0.2)
        return {
            "none": valid,
            "global_rng": Layer.painted(torch.rand(()), opacity, 0.2),
            "batch_dependent": Layer.painted(0.15 * len(opacity), opacity, 0.2),
            "distance_in_mm": Layer.painted(0.9, opacity, 200.0),
            "not_premultiplied": Layer(valid.radiance + 0.1, valid.opacity, 0.2),
            "opacity_in_percent": Layer.painted(0.9, 100 * opacity, 0.2),
            "no_view_dimension": Layer(valid.radiance[:, 0], valid.opacity, 0.2),
            "zero_opacity": Layer.painted(0.9, 0 * opacity, 0.2),
        }[self.violation]


@pytest.fixture(autouse=True)
def _register_stub(monkeypatch):
    monkeypatch.setitem(SYNTHESIZERS.module_dict, "StubSynthesizer", StubSynthesizer)


@pytest.mark.parametrize(
    "synthesizer",
    [
        RAINDROPS,
        FENCE,
        dict(type="Blotches", threads=0.5, pattern=0.5),
        dict(type="Stack", parts=[RAINDROPS, dict(type="OneOf", parts=[FENCE, RAINDROPS])], chances=(0.5, 0.8)),
        dict(type="StubSynthesizer", violation="none"),
    ],
    ids=lambda config: config["type"],
)
def test_valid_synthesizer_passes_check(synthesizer):
    check_synthesizer(synthesizer)


@pytest.mark.parametrize(
    ("violation", "message"),
    [
        ("global_rng", "take all randomness from the `rng`"),
        ("batch_dependent", "depends on the rest of its batch"),
        ("distance_in_mm", "`distance` is in meters"),
        ("not_premultiplied", "multiply radiance by opacity"),
        ("opacity_in_percent", r"opacity has range \[0, 100\]"),
        ("no_view_dimension", "radiance has shape"),
        ("zero_opacity", "masks are empty"),
    ],
)
def test_contract_violation_is_reported(violation, message):
    with pytest.raises((AssertionError, DpobsError), match=message):
        check_synthesizer(dict(type="StubSynthesizer", violation=violation))
