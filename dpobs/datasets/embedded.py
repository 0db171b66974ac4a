"""The default dataset, which needs no files: photos bundled with scikit-image, and procedural scenes."""

import numpy as np
import skimage.data

from dpobs.datasets.generated import generate_dead_leaves
from dpobs.datasets.rendered import RenderedSet, expand_to_uint16
from dpobs.io.splits import SPLITS
from dpobs.registry import DATASETS

# Only photos that are bundled in the package; scikit-image downloads the others on first use.
_PHOTO_NAMES = {
    "train": (
        "astronaut",
        "brick",
        "coins",
        "grass",
        "gravel",
        "hubble_deep_field",
        "immunohistochemistry",
        "moon",
    ),
    "val": ("camera", "chelsea"),
    "test": ("coffee", "rocket"),
}
_GENERATED_COUNTS = {"train": 56, "val": 2, "test": 2}


@DATASETS.register_module()
class EmbeddedScenes(RenderedSet):
    """Built-in scenes for trying out every command. Real photos train better models."""

    scene_label = "embedded scenes (no --data given)"

    def find_scenes(self) -> dict[str, str | int]:
        """Return the `skimage.data` name of each photo, and the seed of each procedural scene."""
        photos = {name: name for name in _PHOTO_NAMES[self.split]}
        seeds = {f"generated_{self.split}_{seed}": seed for seed in range(_GENERATED_COUNTS[self.split])}
        return {**photos, **seeds}

    def read_scene(self, source: str | int) -> list[np.ndarray]:
        if isinstance(source, str):
            pixels = getattr(skimage.data, source)()
        else:
            pixels = generate_dead_leaves(np.random.default_rng([source, SPLITS.index(self.split)]))
        return [expand_to_uint16(np.atleast_3d(pixels))]
