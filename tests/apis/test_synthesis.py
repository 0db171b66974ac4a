"""Writing rendered samples through `dpobs.apis`."""

import pytest

from dpobs import DpobsError, apis
from dpobs.io.images import read_image


def test_synthesize_dataset_divides_count_among_splits(tiny_config, tmp_path):
    descriptions = apis.synthesize_dataset(apis.load_config(tiny_config), tmp_path, 10)
    stored_config = apis.load_config(tiny_config, data=tmp_path)
    sizes = {split: len(apis.build_dataset(stored_config, split)) for split in descriptions}
    assert sizes == {"train": 8, "val": 1, "test": 1}


def test_preview_count_is_capped_at_the_split_size(tiny_config, tmp_path):
    config = apis.load_config(tiny_config)
    apis.preview_dataset(config, tmp_path / "exact.png", 2, split="val")
    apis.preview_dataset(config, tmp_path / "capped.png", 100, split="val")
    assert read_image(tmp_path / "capped.png").pixels.shape == read_image(tmp_path / "exact.png").pixels.shape


@pytest.mark.parametrize("count", [0, 101])
def test_preview_rejects_count_out_of_range(tiny_config, tmp_path, count):
    with pytest.raises(DpobsError, match=f"count={count} is out of range"):
        apis.preview_dataset(apis.load_config(tiny_config), tmp_path / "preview.png", count)
