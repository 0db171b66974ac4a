from pathlib import Path

import pytest
from dpobs_dirt import Dirt

from dpobs.assembly.components import build_dataset
from dpobs.assembly.config import load_config
from dpobs.testing import check_synthesizer

CONFIG_DIRECTORY = Path(__file__).parents[1] / "configs"


def test_synthesizer_satisfies_contract():
    check_synthesizer(dict(type=Dirt.__name__))


@pytest.mark.parametrize(("mud", "expected_range"), [(0, (0, 0)), (0.3, (0.2, 0.45))])
def test_mask_coverage_approximates_mud_fraction(mud, expected_range):
    arguments = dict(mud=mud, specks=0, smudges=0, distance=0.3)
    config = load_config(CONFIG_DIRECTORY / "dirt_compact.py", {"synthesis.synthesizer": arguments})
    coverage = build_dataset(config, "test")[0]["mask"].mean()
    assert expected_range[0] <= coverage <= expected_range[1]
