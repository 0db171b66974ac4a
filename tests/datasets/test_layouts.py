"""Recognized and declared layouts, and the directories that must not be guessed."""

import math
import os
import re

import pytest

from dpobs import DpobsError
from dpobs.apis import check_directory
from dpobs.datasets import CleanPairs, Photos, StoredShots, open_dataset
from dpobs.evaluation import PSNR
from dpobs.evaluation.evaluate import evaluate_dataset

INPUT_PSNR = 10 * math.log10(255**2 * 8 / 20**2)
VIEWS = {"left": "{name}_L.png", "right": "{name}_R.png"}
CUSTOM_LAYOUT = {"left": "cam0/{name}.png", "right": "cam1/{name}.png", "clean": "ideal/{name}_x.png"}


def compute_input_psnr(dataset):
    return evaluate_dataset(lambda sample: {}, dataset, [PSNR()]).input["psnr"]


def parse_suggested_layout(message):
    return dict(re.findall(r'(\w+)="([^"]+)"', message.partition("data.layout = ")[2]))


@pytest.mark.parametrize(
    "layout",
    [
        VIEWS | {"clean": "{name}_target.png"},
        VIEWS | {"clean": "{name}_GroundTruth.png", "mask": "masks/{name}.png"},
        {"left": "lq_left/{name}.png", "right": "lq_right/{name}.png", "clean": "gt/{name}.png"},
        {"left": "inputL/{name}.png", "right": "inputR/{name}.png", "clean": "target/{name}.png"},
        {"left": "lq/{name}_L.png", "right": "lq/{name}_R.png", "clean": "gt/{name}.png"},
        VIEWS | {"clean_left": "{name}_gt_L.png", "clean_right": "{name}_gt_R.png"},
        VIEWS | {"clean_left": "{name}_L_clean.png", "clean_right": "{name}_R_clean.png"},
        {"image": "lq/{name}.png", "clean": "gt/{name}.png"},
        {"image": "input/{name}.png", "clean": "target/{name}.png"},
        {"image": "data/{name}_rain.png", "clean": "gt/{name}_clean.png"},
        {"image": "{name}.png", "clean": "{name}_gt.png"},
    ],
    ids=lambda layout: " ".join(layout.values()),
)
@pytest.mark.parametrize("is_declared", [False, True], ids=["recognized", "declared"])
def test_common_layout_gives_the_input_psnr(make_options, write_captures, layout, is_declared):
    dataset = open_dataset(make_options(write_captures(layout), layout=layout if is_declared else None), "test")
    assert type(dataset) is StoredShots
    assert len(dataset) == 2
    assert dataset.has_views == ("left" in layout)
    assert compute_input_psnr(dataset) == pytest.approx(INPUT_PSNR, abs=0.01)


def test_declared_layout_serves_datasets_and_check(make_options, write_captures):
    directory = write_captures(CUSTOM_LAYOUT | {"mask": "unrelated/{name}.png"})
    dataset = open_dataset(make_options(directory, layout=CUSTOM_LAYOUT), "test")
    assert compute_input_psnr(dataset) == pytest.approx(INPUT_PSNR, abs=0.01)
    assert "unrelated" in dataset.notes[0]
    assert check_directory(directory, options={"data.layout": CUSTOM_LAYOUT}).summary["pairing"]["pairs"] == 2


def test_split_placeholder_and_wildcard_suffix(make_options, write_captures):
    directory = write_captures({"image": "a_test/{name}.b.png", "clean": "b_test/{name}.b.bmp"}, directory="")
    layout = {"image": "a_{split}/{name}.*", "clean": "b_{split}/{name}.*"}
    dataset = open_dataset(make_options(directory, layout=layout), "test")
    assert [capture.name for capture in dataset.captures] == ["test/0.b", "test/1.b"]


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({"lft": "{name}.png"}, "did you mean 'left'"),
        ({"clean": "gt/a.png"}, "contains {name}"),
        ({"left": "{name}.png", "clean": "gt/{name}.png"}, "only one of left and right"),
        ({"image": "{name}.png"}, "no ground truth"),
        ({"image": "a/{name}.png", "clean": "b/{name}.png"}, "matches none of its 6 images"),
        (CUSTOM_LAYOUT | {"mask": "masks/{name}.png"}, "has no file for data.layout.mask"),
    ],
)
def test_invalid_layout_is_rejected(make_options, write_captures, layout, expected):
    with pytest.raises(DpobsError, match=re.escape(expected)):
        open_dataset(make_options(write_captures(CUSTOM_LAYOUT), layout=layout), "test")


@pytest.mark.parametrize(
    "layout",
    [
        VIEWS | {"clean": "{name}_ideal.png"},
        {"left": "wet_left/{name}.png", "right": "wet_right/{name}.png", "clean": "gt/{name}.png"},
        {"image": "wet/{name}.png", "clean": "gt/{name}.png"},
        {"image": "a/{name}.png", "clean": "b/{name}.png"},
        {"image": "{name}_before.png", "clean": "{name}_dry.png"},
    ],
    ids=lambda layout: " ".join(layout.values()),
)
def test_unknown_names_are_rejected_with_the_layout_to_declare(make_options, write_captures, layout):
    directory = write_captures(layout)
    with pytest.raises(DpobsError, match=re.escape(layout["clean"].format(name=0))) as error:
        open_dataset(make_options(directory), "test")
    assert parse_suggested_layout(str(error.value)) == layout
    assert str(error.value) in check_directory(directory).problems


def test_photos_with_one_stem_are_rejected(make_options, write_captures):
    write_captures({"clean": "{name}.jpg"})
    directory = write_captures({"clean": "{name}.png"}, indices=[1])
    with pytest.raises(DpobsError, match=r"1\.jpg and .*1\.png have the same stem.*data\.layout"):
        open_dataset(make_options(directory), "test")
    assert open_dataset(make_options(directory, layout={"clean": "{name}.jpg"}), "test").scene_names == [
        "test/0",
        "test/1",
    ]


def test_unrelated_photos_may_share_names(make_options, write_pixels, make_scene, tmp_path):
    for index in range(4):
        write_pixels(tmp_path / f"test/day{index // 2}/IMG_{index % 2}.png", make_scene(index))
    assert type(open_dataset(make_options(tmp_path), "test")) is Photos


def test_unsupported_image_is_rejected(make_options, write_captures):
    directory = write_captures({"clean": "{name}.png"})
    (directory / "test/2.psd").touch()
    with pytest.raises(DpobsError, match=r"cannot use the format of .*2\.psd"):
        open_dataset(make_options(directory), "test")


def test_unreadable_subdirectory_is_rejected(make_options, write_captures, monkeypatch):
    write_captures({"clean": "{name}.png"})
    directory = write_captures({"clean": "locked/{name}.png"}, indices=[2])
    scandir = os.scandir

    def scan_unless_locked(path):  # file modes do not bind root
        if str(path).rstrip("/").endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scan_unless_locked)
    with pytest.raises(DpobsError, match=r"locked: cannot be listed \(Permission denied\)"):
        open_dataset(make_options(directory), "test")
    assert "locked: cannot be listed" in check_directory(directory).problems[0]


@pytest.mark.parametrize(
    "layout", [{"left": "lq_left/{name}.png", "right": "lq_right/{name}.png"}, VIEWS | {"mask": "{name}_mask.png"}]
)
def test_pairs_marked_as_obstructed_are_not_clean_scenes(make_options, write_captures, layout):
    with pytest.raises(DpobsError, match="marks it as obstructed"):
        open_dataset(make_options(write_captures(layout)), "test")


def test_dpdd_layout_needs_a_type(make_options, write_captures):
    layout = {"left": "test_l/source/a{name}_L.png", "right": "test_r/source/a{name}_R.png"}
    directory = write_captures(layout | {"clean": "test_c/target/b{name}.png"}, directory="")
    with pytest.raises(DpobsError, match="DPDD's layout"):
        open_dataset(make_options(directory), "test")
    assert type(open_dataset(make_options(directory, type="CleanPairs"), "test")) is CleanPairs
    stored = open_dataset(make_options(directory, type="StoredShots"), "test")
    assert compute_input_psnr(stored) == pytest.approx(INPUT_PSNR, abs=0.01)
