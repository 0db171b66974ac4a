import numpy as np
import pytest

from dpobs import DpobsError
from dpobs.datasets import DPRRNSet, open_dataset
from dpobs.evaluation import PSNR
from dpobs.evaluation.evaluate import evaluate_dataset
from dpobs.io.splits import SPLITS

SAMPLES_PER_SCENE = 4


def test_synthetic_layout_uses_val_directory_as_test_split(make_options, write_pixels, get_scene_names, rng, tmp_path):
    for split, sample_count in (("train", 12), ("val", 4)):
        scenes = rng.integers(0, 200, (sample_count // SAMPLES_PER_SCENE, 8, 8, 1), np.uint8).repeat(3, axis=3)
        for index in range(sample_count):
            clean = scenes[index // SAMPLES_PER_SCENE]
            rainy = clean.copy()
            rainy[2, 3] += 1
            for letter in "LRC":
                write_pixels(tmp_path / f"set/{split}/dp_gt/{index}_GT_{letter}.png", clean)
                write_pixels(tmp_path / f"set/{split}/dp_rainy/{index}_{letter}.png", rainy)
    train, val, test = (open_dataset(make_options(tmp_path), split) for split in SPLITS)
    assert type(train) is DPRRNSet
    assert len(train) + len(val) == 12
    assert len(val) % SAMPLES_PER_SCENE == 0
    assert len(test) == 4
    assert get_scene_names(train).isdisjoint(get_scene_names(val))
    assert test[0]["mask"].nonzero().tolist() == [[0, 2, 3]]

    (tmp_path / "set/val/dp_rainy/3_R.png").unlink()
    with pytest.raises(DpobsError, match=r"3_R\.png: missing"):
        open_dataset(make_options(tmp_path), "test")


def test_real_layout_has_no_masks_and_no_train_split(make_options, write_pixels, pair, tmp_path):
    write_pixels(tmp_path / "val/dp_gt/07_GT.png", pair[0])
    for letter in "LRC":
        write_pixels(tmp_path / f"val/dp_rainy/07_{letter}.png", pair[1])
    sample = open_dataset(make_options(tmp_path), "test")[0]
    assert set(sample) == {"left", "right", "image", "clean"}
    np.testing.assert_array_equal((sample["clean"][0] * 255).round(), pair[0][..., 1])
    with pytest.raises(DpobsError, match="val/ is the test split"):
        open_dataset(make_options(tmp_path), "train")

    write_pixels(tmp_path / "val/dp_rainy/08_L.png", pair[1])
    with pytest.raises(DpobsError, match=r"does not explain .*08_L\.png"):
        open_dataset(make_options(tmp_path), "test")


def test_reference_samples_have_known_input_psnr(make_options, shared):
    dataset = open_dataset(make_options(shared / "data/dprrn_layout"), "test")
    result = evaluate_dataset(lambda sample: {"restored": sample["clean"]}, dataset, [PSNR()])
    assert len(dataset) == 8
    assert result.metrics["psnr"] == 100
    assert result.input["psnr"] == pytest.approx(19.5, abs=0.05)
