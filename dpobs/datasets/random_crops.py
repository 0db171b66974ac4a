"""A map-style dataset of training crops, for training loops outside dpobs."""

import numpy as np
import torch
from torch.utils.data import Dataset

from dpobs.datasets.base import SampleSet
from dpobs.datasets.transforms import TransformPipeline
from dpobs.structures import Sample, Size, unstack_batch

_MAX_SEED = 2**63 - 1


class RandomCrops(Dataset[Sample]):
    """Gives a new random crop on every access, with a new obstruction if `dataset` renders them.

    The randomness comes from torch's global generator, which `DataLoader` seeds per worker and epoch, so
    `torch.manual_seed` makes a loop reproducible. Crops of the training split pass through `data.transforms`.

    Args:
        dataset: The split to crop. Its length is that of an epoch.
        crop: The crop size.
    """

    def __init__(self, dataset: SampleSet, crop: Size) -> None:
        self.dataset = dataset
        self.crop = crop
        self.pipeline = TransformPipeline(dataset.options.transforms if dataset.split == "train" else ())

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < len(self):
            raise IndexError(index)
        # The index separates distributed ranks, which may share a seed.
        rng = np.random.default_rng([index, int(torch.randint(_MAX_SEED, (), device="cpu"))])
        batch = self.dataset.assemble([self.dataset.draw(index, rng, self.crop)], "cpu")
        return unstack_batch(self.pipeline.apply(batch, self.pipeline.draw([rng]), [rng]))[0]
