from pathlib import Path

from dpobs_rain_streaks import RainStreaks

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.testing import check_synthesizer

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"


def test_synthesizer_satisfies_contract_alone_and_stacked_with_raindrops():
    check_synthesizer(dict(type=RainStreaks.__name__))
    check_synthesizer(load_config(CONFIG_DIRECTORY / "streaks_and_drops_compact.py")["synthesis"]["synthesizer"])


def test_streaks_are_vertical_at_zero_slant():
    config = load_config(CONFIG_DIRECTORY / "rain_streaks_compact.py", {"synthesis.synthesizer.slant": 0})
    mask = build_dataset(config, "test")[0]["mask"]
    horizontal_variation = mask.diff(dim=2).abs().sum()
    vertical_variation = mask.diff(dim=1).abs().sum()
    assert horizontal_variation > 5 * vertical_variation > 0
