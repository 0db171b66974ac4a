import numpy as np
import pytest

from dpobs.datasets import RenderedSet
from dpobs.registry import DATASETS
from dpobs.testing import check_dataset


class GrayScenes(RenderedSet):
    scene_label = "gray scenes"

    def find_scenes(self):
        return {self.split: None}

    def read_scene(self, source):
        return [np.full((64, 96, 1), 30000, np.uint16)]


class SharedScenes(GrayScenes):
    def find_scenes(self):
        return {"only": None}


class UnseededScenes(GrayScenes):
    seeds = iter(range(1000))

    def draw(self, index, rng, crop, shift=(0, 0)):
        return super().draw(index, np.random.default_rng(next(self.seeds)), crop, shift)


class UncroppedScenes(GrayScenes):
    def draw(self, index, rng, crop, shift=(0, 0)):
        return super().draw(index, rng, None)


class EightBitScenes(GrayScenes):
    def assemble(self, draws, device):
        return {key: 255 * values for key, values in super().assemble(draws, device).items()}


def test_built_in_dataset_passes_check(photos):
    check_dataset(dict(root=str(photos), colour=True))


@pytest.mark.parametrize(
    ("dataset_class", "message"),
    [
        (SharedScenes, "train and val splits share scenes: only"),
        (UnseededScenes, "take all randomness from the `rng`"),
        (UncroppedScenes, "a crop lacks 'radial'"),
        (EightBitScenes, r"outside \[0, 1\]"),
    ],
)
def test_violation_is_reported(register, dataset_class, message):
    with pytest.raises(AssertionError, match=message):
        check_dataset(register(DATASETS, dataset_class))
