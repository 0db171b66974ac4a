"""The base class of datasets whose obstructed samples are stored as files."""

from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dpobs.datasets.base import DataOptions, SampleSet, select_channels
from dpobs.datasets.derived_masks import add_missing_masks
from dpobs.datasets.encoding import DatasetEncoding
from dpobs.errors import DpobsError
from dpobs.io.encoding import Encoding
from dpobs.io.images import read_image
from dpobs.io.pairing import CaptureFiles
from dpobs.structures import Sample, Shift, Size, compute_radial_distance, is_mask, stack_samples
from dpobs.utils.image_ops import compute_working_size, resize


class StoredSet(SampleSet):
    """Reads and crops stored samples. A subclass implements `find_captures`, which `dpobs check` also uses.

    Attributes:
        sample_label: A plural noun for the samples, used in `description` and by `dpobs check`.
        captures: The result of `find_captures`.
        derives_masks: Whether samples get the masks that have no file from `add_missing_masks`. Training sets it.

    Raises:
        DpobsError: If a listed file does not exist.
    """

    sample_label = "stored samples"
    derives_masks = False

    def __init__(self, options: DataOptions, split: str) -> None:
        super().__init__(options, split)
        self.captures = self.find_captures()
        for capture in self.captures:
            for path in capture.paths.values():
                if not path.is_file():
                    raise DpobsError(f"{path}: missing, although the other files of its sample exist; restore it")

    @abstractmethod
    def find_captures(self) -> list[CaptureFiles]:
        """Return the samples of this split. `name` is the scene name, and `files` has a path for each sample key.

        Raises:
            NoSuchSplitError: If the dataset is valid but does not have this split.
        """

    def read_sample(self, files: dict[str, Path]) -> Sample:
        """Read a (C, H, W) tensor in [0, 1] for each sample key in `files`, whose first key is "left".

        Raises:
            DpobsError: If an image is not 8-bit or 16-bit, or differs in size from the left view.
        """
        sample = {}
        for key, path in files.items():
            image = read_image(path)
            pixels = image.pixels
            if pixels.dtype not in (np.uint8, np.uint16):
                raise DpobsError(f"{path}: has dtype {pixels.dtype}; convert it to uint8 or uint16")
            channels = select_channels(pixels, self.options.is_color(key))
            if self.options.encoding and not is_mask(key):
                encoding = DatasetEncoding(self.options.encoding).get_encoding(image)
                sample[key] = encoding.to_display(encoding.decode(channels)).clamp(0, 1)
            else:
                sample[key] = Encoding.from_bit_depth(8 * pixels.itemsize).decode(channels)
            if sample[key].shape[1:] != sample["left"].shape[1:]:
                raise DpobsError(f"{path}: differs in size from {files['left']}; resize it")
        return sample

    def add_derived_keys(self, sample: Sample) -> Sample:
        """Return `sample` with the tensors that are computed from the stored ones. It runs after cropping."""
        return sample

    @property
    def description(self) -> str:
        scene_count = len({capture.name for capture in self.captures})
        return f"{len(self)} {self.sample_label} of {scene_count} scenes"

    def __len__(self) -> int:
        return len(self.captures)

    def scene_name(self, index: int) -> str:
        return self.captures[index].name

    def list_scene_files(self) -> list[tuple[str, Path | None]]:
        return [(capture.name, capture.paths.get("clean", capture.left)) for capture in self.captures]

    def draw(self, index: int, rng: np.random.Generator, crop: Size | None, shift: Shift = (0, 0)) -> Sample:
        capture = self.captures[index]
        sample = self.read_sample(capture.paths)
        if self.derives_masks:
            sample = add_missing_masks(self.add_derived_keys(sample))
        if crop is None:
            return self.add_derived_keys(sample)

        # Training uses the same scale as inference.
        height, width = get_working_size(capture.left, sample["left"].shape[1:], self.options.frame_width, crop)
        # A stored obstruction cannot be separated from its scene, so `shift` moves both.
        max_offset = np.array([width, height]) - crop
        x, y = np.clip(rng.integers(0, max_offset + 1) - shift, 0, max_offset)
        cropped = {}
        for key, tensor in sample.items():
            window = resize(tensor, (height, width))[:, y : y + crop.height, x : x + crop.width]
            cropped[key] = window.round() if is_mask(key) else window.clone()
        radial_distance = compute_radial_distance(Size(width, height), (x, y, *crop))
        return self.add_derived_keys(cropped) | {"radial": radial_distance}

    def assemble(self, draws: Sequence[Sample], device: torch.device | str) -> Sample:
        return {key: tensor.to(device) for key, tensor in stack_samples(draws).items()}


def get_working_size(path: Path, size: Sequence[int], frame_width: int, crop: Size) -> tuple[int, int]:
    """Return the (height, width) at which the frame in `path`, of (height, width) `size`, is trained on.

    Raises:
        DpobsError: If that is smaller than `crop`.
    """
    height, width = compute_working_size(size, frame_width)
    if crop.width > width or crop.height > height:
        raise DpobsError(f"{path}: is {width}×{height} at the working scale, smaller than crop={crop}; reduce the crop")
    return height, width
