import shutil

import pytest

from dpobs import DpobsError
from dpobs.datasets import CleanPairs, EmbeddedScenes, Photos, open_dataset
from dpobs.io.splits import SPLITS, parse_split_name, split_scenes_by_hash

HELD_OUT_SPLITS = ["test", "val"]


@pytest.mark.parametrize("scene_count", [3, 4, 10, 500])
def test_splits_are_disjoint_and_non_empty(scene_count):
    names = [f"scene {index}" for index in range(scene_count)]
    splits = [split_scenes_by_hash(names, split, HELD_OUT_SPLITS, "") for split in SPLITS]
    assert all(splits)
    assert sorted(name for split in splits for name in split) == sorted(names)


@pytest.mark.parametrize(("split", "expected_fraction"), [("train", 0.8), ("val", 0.1), ("test", 0.1)])
def test_split_assignment_is_stable_when_scenes_are_added(split, expected_fraction):
    names = [f"scene {index}" for index in range(400)]
    before = split_scenes_by_hash(names[:200], split, HELD_OUT_SPLITS, "")
    after = split_scenes_by_hash(names, split, HELD_OUT_SPLITS, "")
    assert before <= after
    assert len(after) / 400 == pytest.approx(expected_fraction, abs=0.05)


@pytest.mark.parametrize("color", [False, True])
def test_photos_and_embedded_scenes_are_split_by_scene(make_options, photos, color):
    expected_shape = (3 if color else 1, 56, 72)
    for root, expected_type in ((photos, Photos), (None, EmbeddedScenes)):
        datasets = [open_dataset(make_options(root, colour=color), split) for split in SPLITS]
        assert type(datasets[0]) is expected_type
        names = [name for dataset in datasets for name in dataset.scene_names]
        assert len(names) == len(set(names))
        assert all(dataset[2 % len(dataset)]["left"].shape == expected_shape for dataset in datasets)


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{index}_{side}",
        "photos/{split}/{side}_{index}",
        "{side}/{split}/{index}",
        "{split}_{side[0]}/source/{index}",
    ],
)
def test_split_directories_are_detected_at_any_depth(
    make_options, write_pixels, get_scene_names, pair, tmp_path, pattern
):
    def parse_indices(scene_names):
        return sorted(int(name.split("/")[-1]) for name in scene_names)

    for index in range(11):
        split = "Train" if index < 6 else "test"
        for side, view in zip(("left", "right"), pair, strict=True):
            write_pixels(tmp_path / f"{pattern.format(split=split, index=index, side=side)}.png", view // 2 + index)
    train, val, test = (open_dataset(make_options(tmp_path), split) for split in SPLITS)
    assert type(test) is CleanPairs
    assert parse_indices(train.scene_names + val.scene_names) == list(range(6))
    assert parse_indices(get_scene_names(test)) == list(range(6, 11))


def test_root_named_after_a_split_provides_only_that_split(make_options, get_scene_names, photos, tmp_path):
    for directory_name in ("train", "test"):
        shutil.copytree(photos, tmp_path / directory_name)
    assert len(get_scene_names(open_dataset(make_options(tmp_path / "test"), "test"))) == 6
    for directory_name, split in (("test", "train"), ("test", "val"), ("train", "test")):
        with pytest.raises(DpobsError, match="holds no"):
            open_dataset(make_options(tmp_path / directory_name), split)


@pytest.mark.parametrize(
    ("expected", "names"),
    [
        ("train", "train2017 Training TrainSet train_1 trainval DIV2K_train_HR traindata"),
        ("val", "val2017 valid Validation-Set DIV2K_valid_HR"),
        ("test", "Test_set testset test_a test-dev2017 Rain100H_test TestImages"),
        (None, "trains train_station contest latest test_tubes valley train_test photos"),
    ],
)
def test_directory_name_declares_its_split(expected, names):
    assert {name: parse_split_name(name) for name in names.split()} == dict.fromkeys(names.split(), expected)


def test_split_depends_on_content_and_not_on_the_root_or_the_name(make_options, write_pixels, make_scene, tmp_path):
    for index in range(60):
        write_pixels(tmp_path / f"outer/inner/{index}.png", make_scene(index))
        write_pixels(tmp_path / f"outer/inner/copy{index + 100}.png", make_scene(index))
    for split in SPLITS:
        names = open_dataset(make_options(tmp_path / "outer/inner"), split).scene_names
        assert open_dataset(make_options(tmp_path), split).scene_names == [f"outer/inner/{name}" for name in names]
        originals = {name for name in names if name.isdecimal()}
        assert set(names) - originals == {f"copy{int(name) + 100}" for name in originals}
