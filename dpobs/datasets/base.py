"""The dataset base class and its options."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from dpobs.datasets.scene_record import SceneRecord, compute_fingerprint
from dpobs.datasets.templates import validate_layout
from dpobs.errors import DpobsError
from dpobs.io.pairing import CaptureFiles
from dpobs.io.splits import SPLITS, select_split_scenes
from dpobs.io.splits import NoSuchSplitError as NoSuchSplitError  # part of the interface of a dataset type
from dpobs.optics import build_camera
from dpobs.structures import Sample, Shift, Size, is_mask, unstack_batch
from dpobs.utils.validation import validate_choice, validate_type

ENCODING_KEYS = {"camera": str, "transfer": str, "black_level": float, "white_level": float}


@dataclass(frozen=True)
class DataOptions:
    """The `data` and `synthesis` sections of a config.

    Attributes:
        synthesis: Keyword arguments of `Renderer`.
        root: The dataset directory. None selects the embedded scenes.
        type: A type registered in `DATASETS`. None detects it from the directory layout.
        colour: Whether samples are RGB. Otherwise they are the green channel, as on a Pixel phone.
        picture: Whether `image` and `clean` are RGB with grayscale views, instead of the mean of the views.
        match_histograms: For `StoredShots`, match the histogram of the ground truth to that of the obstructed image.
        samples: The sample count of each split of a rendered dataset; for "train", per epoch.
        generated: The number of procedural scenes added to the training split of `Photos`, at most one per four photos.
        generated_pages: The same for pages of text and isolated lines.
        scene_cache_gb: The memory for decoded scenes of a rendered dataset. Scenes beyond it are decoded on each use.
        transforms: Configs of the transforms that are applied to training samples.
        working_width: Larger frames are downscaled to this long side, in pixels. None uses the camera's width.
        unseen: No model was trained on `root`, so all of it is the test split unless it declares splits.
        layout: A path template for each role, relative to each split's directory. None infers it from the file names.
        encoding: Any of `ENCODING_KEYS`, as in `read_capture`. They apply to inputs and ground truths alike.
        clean_pairs: The user states that pairs without ground truth are clean, which evaluation requires.
        scene_record: The scenes of the weights that are evaluated or resumed. The commands set it, not a config.
        resuming: The "train" and "val" splits are those of `scene_record`.

    Raises:
        DpobsError: If a value is out of range, or both `colour` and `picture` are set.
    """

    synthesis: Mapping[str, Any]
    root: str | None = None
    type: str | None = None
    colour: bool = False
    picture: bool = False
    match_histograms: bool = False
    samples: Mapping[str, int] = field(default_factory=lambda: {"train": 1960, "val": 32, "test": 64})
    generated: int = 0
    transforms: Sequence[Mapping[str, Any]] = ()
    working_width: int | None = None
    unseen: bool = False
    generated_pages: int = 0
    scene_cache_gb: float = 1.0
    layout: Mapping[str, str] | None = None
    encoding: Mapping[str, Any] = field(default_factory=dict)
    clean_pairs: bool = False
    scene_record: SceneRecord | None = None
    resuming: bool = False

    def __post_init__(self) -> None:
        if self.colour and self.picture:
            raise DpobsError("data.picture=True selects grayscale views with an RGB image; set data.colour=False")
        if self.working_width is not None and self.working_width < 1:
            raise DpobsError(f"data.working_width={self.working_width} must be a positive width in pixels")
        for key in ("generated", "generated_pages", "scene_cache_gb"):
            if getattr(self, key) < 0:
                raise DpobsError(f"data.{key}={getattr(self, key)} must be non-negative")
        has_valid_counts = all(isinstance(count, int) and count > 0 for count in self.samples.values())
        if set(self.samples) != set(SPLITS) or not has_valid_counts:
            raise DpobsError(f"data.samples={self.samples!r} must map each of {', '.join(SPLITS)} to a positive count")
        if self.layout:
            validate_layout(self.layout)
        for key, value in self.encoding.items():
            expected_type = ENCODING_KEYS[validate_choice("data.encoding key", key, ENCODING_KEYS)]
            validate_type(f"data.encoding.{key}", value, expected_type)

    def is_color(self, key: str) -> bool:
        """Return whether the tensor under the sample key `key` is RGB."""
        return (self.picture and key in ("image", "clean")) or (self.colour and not is_mask(key))

    @property
    def frame_width(self) -> int:
        """The long side of a frame at the model's working scale, in pixels."""
        return self.working_width or build_camera(**self.synthesis["camera"]).width

    @property
    def directory(self) -> Path:
        """`root` as a path. Raises `DpobsError` if it is not set."""
        if self.root is None:
            raise DpobsError(f"data.type={self.type!r} reads a directory, but data.root is not set; pass --data")
        return Path(self.root).expanduser()


class SampleSet(Dataset[Sample], ABC):
    """One split of a dataset. `dataset[index]` is a deterministic, uncropped sample.

    Training builds a batch in two steps, `draw` and `assemble`, so that data loader workers can read files and sample
    parameters while the device renders.

    Args:
        options: The data options of the config.
        split: "train", "val" or "test".

    Attributes:
        notes: Messages for the log, about what was inferred or left out.
    """

    def __init__(self, options: DataOptions, split: str) -> None:
        self.options = options
        self.split = split
        self.notes: list[str] = []

    @classmethod
    def recognises(cls, directory: Path, /) -> bool:
        """Return whether `directory` has this dataset's layout."""
        return False

    @property
    @abstractmethod
    def description(self) -> str:
        """The type and number of the samples, for logs and reports. It must not contain a path."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def scene_name(self, index: int) -> str:
        """Return the name of the scene in `dataset[index]`. Samples of the same scene have the same name."""

    def get_obstruction_type(self, index: int) -> str | None:
        """Return the name under which the metrics of `dataset[index]` are grouped, or None if it is unknown."""
        return None

    @property
    def has_views(self) -> bool:
        """False if `left` and `right` are copies of a single image."""
        return True

    def validate_model_inputs(self, model_inputs: Collection[str]) -> None:
        """Raise `DpobsError` if a model with these input names needs two views and the samples have none."""
        if "right" in model_inputs and not self.has_views:
            raise DpobsError(
                f"{self.options.root}: has single images, but the model reads two views; "
                "use a single-image model, such as nafnet_compact"
            )

    def select_scenes[T](self, scenes: Mapping[str, T]) -> dict[str, T]:
        """Return the items of `scenes`, keyed by path relative to the dataset directory, that belong to this split.

        A scene that is a `Path` or a `CaptureFiles` is split by its content, and any other by its key.

        Raises:
            NoSuchSplitError: If the split is empty.
        """

        def get_fingerprint(name: str) -> str:
            return compute_fingerprint(name, get_scene_file(scenes[name]))

        directory = self.options.directory
        if record := self.options.scene_record:
            if self.options.resuming:
                return record.select_run_scenes(scenes, self.split, directory, get_fingerprint)
            if held_out_scenes := record.select_v1_held_out_scenes(scenes, self.split, directory, get_fingerprint):
                return held_out_scenes
        default_split = "test" if self.options.unseen else None
        return select_split_scenes(scenes, self.split, directory, default_split, get_fingerprint)

    def list_scene_files(self) -> Iterable[tuple[str, Path | None]]:
        """Return (scene name, a file that shows the scene or None) pairs. Names may repeat."""
        return [(self.scene_name(index), None) for index in range(len(self))]

    @property
    def counts(self) -> dict[str, int]:
        """The number of samples and of distinct scenes, which checkpoints store to detect changed data."""
        return {"samples": len(self), "scenes": len({name for name, _ in self.list_scene_files()})}

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """Scene names keyed by a content hash, which survives moving or renaming a file but not re-encoding it."""
        return {compute_fingerprint(name, path): name for name, path in self.list_scene_files()}

    @property
    def source_fingerprints(self) -> dict[str, str]:
        """The `fingerprints` of the dataset that these samples were rendered from, if they are a stored copy."""
        return {}

    def preload(self) -> None:
        """Cache data before the workers fork, so that they do not each read and hold a copy."""

    @abstractmethod
    def draw(self, index: int, rng: np.random.Generator, crop: Size | None, shift: Shift = (0, 0)) -> Any:
        """Do the CPU work for one sample: read files and sample random parameters.

        Args:
            index: The sample index.
            rng: The only source of randomness. All frames of a clip get generators in the same state.
            crop: The size of a random training crop, whose sample also has `radial`. None selects the full frame.
            shift: The (x, y) translation of the scene in pixels, which differs between the frames of a clip.

        Returns:
            A picklable value for `assemble`.
        """

    @abstractmethod
    def assemble(self, draws: Sequence[Any], device: torch.device | str) -> Sample:
        """Build a batch of (B, C, H, W) tensors on `device` from B results of `draw`."""

    def __getitem__(self, index: int) -> Sample:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return unstack_batch(self.assemble([self._draw_full_frame(index)], "cpu"))[0]

    def _draw_full_frame(self, index: int) -> Any:
        # The run's seed is not used, so every run is validated and tested on the same samples.
        rng = np.random.default_rng(np.random.SeedSequence(index, spawn_key=[SPLITS.index(self.split)]))
        return self.draw(index, rng, None)


def get_scene_file(source: object) -> Path | None:
    """Return the file that identifies a scene: a photo, or a capture's ground truth or else its left view."""
    if isinstance(source, CaptureFiles):
        return source.paths.get("clean") or source.paths.get("clean_left") or source.left
    return source if isinstance(source, Path) else None


def select_channels(pixels: np.ndarray, color: bool) -> np.ndarray:
    """Convert (H, W, C) grayscale, RGB or RGBA `pixels` to RGB if `color` is set, else to the green channel."""
    if pixels.shape[2] == 1:
        return pixels.repeat(3, axis=2) if color else pixels
    return pixels[..., :3] if color else pixels[..., 1:2]
