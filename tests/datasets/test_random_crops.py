import pickle

import pytest
import torch
from torch.utils.data import DataLoader, Dataset

from dpobs import DpobsError, apis
from dpobs.datasets.transforms.base import BatchTransform
from dpobs.registry import TRANSFORMS


class ZeroImage(BatchTransform):
    def draw(self, rng):
        return [0.0]

    def apply(self, batch, gain):
        return batch | {"image": gain * batch["image"]}


@pytest.fixture
def config(tiny_config, photos):
    return apis.load_config(tiny_config, {"data.samples.train": 4, "synthesis.clear": 0.0}, photos)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_data_loader_gets_new_crops_in_every_epoch_and_repeats_with_the_seed(config, worker_count):
    dataset = apis.build_dataset(config, "train", crop=(40, 24))
    assert isinstance(dataset, Dataset)
    loader = DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=2, num_workers=worker_count)

    def load_epoch():
        return torch.cat([batch["left"] for batch in loader])

    torch.manual_seed(1)
    first_epoch, second_epoch = load_epoch(), load_epoch()
    assert first_epoch.shape == (4, 1, 24, 40)
    assert len(torch.cat([first_epoch, second_epoch]).unique(dim=0)) == 8
    torch.manual_seed(1)
    assert torch.equal(load_epoch(), first_epoch)


@pytest.mark.parametrize(("split", "is_transformed"), [("train", True), ("val", False)])
def test_transforms_apply_to_training_crops_only(config, register, split, is_transformed):
    config["data"]["transforms"] = [register(TRANSFORMS, ZeroImage)]
    sample = apis.build_dataset(config, split, crop=(40, 24))[0]
    assert bool(sample["image"].any()) != is_transformed


@pytest.mark.parametrize(("split", "crop", "message"), [("train", 96, "crop=96"), ("training", None, "mean 'train'")])
def test_invalid_argument_is_rejected(config, split, crop, message):
    with pytest.raises(DpobsError, match=message):
        apis.build_dataset(config, split, crop)
