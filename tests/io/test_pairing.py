import numpy as np
import pytest

from dpobs.io.pairing import find_pairs

# The paths of (left, right, image) in every supported layout.
PATH_TEMPLATES = [
    ("{}_left.png", "{}_right.png", "{}.jpg"),
    ("{}_L.tif", "{}_R.tif", "{}_C.tif"),
    ("{}/l.png", "{}/r.png", "{}/image.webp"),
    ("set/left/{}.pgm", "set/right/{}.pgm", "set/rgb/{}.ppm"),
    ("test_l/source/{}.png", "test_r/source/{}.png", "test_c/source/{}.png"),
    ("val_l/source/{}_L.png", "val_r/source/{}_R.png", "val_c/source/{}.png"),
    (
        "left_pd/{}/result_leftPd_left.png",
        "right_pd/{}/result_rightPd_left.png",
        "scaled_images/{}/result_scaled_image_left.jpg",
    ),
]


def create_empty_files(directory, names):
    paths = [directory / name for name in names]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    return paths


@pytest.fixture
def capture_directory(tmp_path):
    """Four pairs, one unpaired view, and files that are not views."""
    create_empty_files(tmp_path, ["a_left.png", "a_right.png", "b_L.PNG", "b_R.PNG", "c/l.png", "c/r.png"])
    create_empty_files(tmp_path, ["left/d.png", "right/d.png", "e_left.png"])
    create_empty_files(tmp_path, ["wall.png", "._a_left.png", "notes_left.txt"])
    return tmp_path


def test_views_are_paired_by_name(capture_directory):
    pairs, errors = find_pairs(capture_directory)
    assert [(pair.name, pair.left.name) for pair in pairs] == [
        ("a", "a_left.png"),
        ("b", "b_L.PNG"),
        ("c", "l.png"),
        ("d", "d.png"),
    ]
    assert errors == [f"{capture_directory / 'e_left.png'}: its other view is missing; add it or remove this one"]


def test_capture_with_a_duplicate_role_is_reported_and_excluded(capture_directory):
    (capture_directory / "a_L.tif").touch()
    pairs, errors = find_pairs(capture_directory)
    assert len(pairs) == 3
    assert "both have the role 'left' in one capture" in errors[0]


@pytest.mark.parametrize(
    "stems",
    [
        "left_a right_a image_a clean_a mask_a",
        "a_left a_right a a_GT a_mask",
        "left/a right/a images/a clean/a masks/a",
        "left/c right/c rgb/c gt/c mask/c",
        "left/a_c right/a_c rgb/a_c gt/a_c mask/a_c",
        "images/a_l images/a_r images/a_c images/a_clean images/a_mask",
        "scene_l/left scene_l/right scene_l/picture scene_l/clean scene_l/mask",
    ],
)
def test_image_target_and_mask_are_assigned_to_their_capture(tmp_path, stems):
    paths = create_empty_files(tmp_path, [f"{stem}.png" for stem in stems.split()])
    (pair,), errors = find_pairs(tmp_path)
    assert [pair.paths[role] for role in ("left", "right", "image", "clean", "mask")] == paths
    assert errors == []


@pytest.mark.parametrize("seed", range(8))
def test_mixed_layouts_and_letter_case_are_paired_among_unrelated_files(tmp_path, seed):
    rng = np.random.default_rng(seed)
    expected = set()
    for index in range(12):
        stem = rng.choice(["wall", "Église 夜", "left bank", "IMG_0", "a.b", "color"]) + str(index)
        names = [template.format(stem) for template in rng.choice(PATH_TEMPLATES)]
        names = [name.upper() if rng.random() < 0.3 else name for name in names]
        expected.add(tuple(create_empty_files(tmp_path, names)))
    create_empty_files(tmp_path, ["notes.txt", "holiday.jpg", "test_c/target/other.png", ".git/a_left.png"])
    pairs, errors = find_pairs(tmp_path)
    assert {(pair.left, pair.right, pair.paths.get("image")) for pair in pairs} == expected
    assert errors == []


@pytest.mark.parametrize(
    ("template", "views", "expected_name"),
    [
        ("b_{}_001", ("left", "right"), "b_001"),
        ("c_{} (1)", ("left", "right"), "c (1)"),
        ("d0001{}", "LR", "d0001"),
        ("{}_0001", "LR", "0001"),
        ("{}0001", "LR", "0001"),
        ("img{}7", ("Left", "Right"), "img7"),
    ],
)
def test_view_word_may_be_anywhere_in_the_name(tmp_path, template, views, expected_name):
    paths = create_empty_files(tmp_path, [f"{template.format(view)}.png" for view in views])
    create_empty_files(tmp_path, ["3R5A1234.jpg", "leftovers.jpg", "bright.jpg"])
    (pair,), errors = find_pairs(tmp_path)
    assert (pair.name, [pair.left, pair.right], errors) == (expected_name, paths, [])
