import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps

from dpobs import DpobsError
from dpobs.io.capture import read_capture
from dpobs.io.images import DecodedImage, write_image
from dpobs.io.pairing import find_pairs


def save_with_orientation(path, pixels, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(path, exif=exif)
    return path


def test_vertical_disparity_is_transposed_to_x_and_back(pair):
    portrait_views = [view.swapaxes(0, 1) for view in pair]
    capture = read_capture(*portrait_views)
    assert torch.equal(capture.left, read_capture(*pair).left)
    np.testing.assert_array_equal(capture.to_image(capture.left).pixels, portrait_views[0])


def test_narrow_crop_is_not_transposed(pair):
    assert not read_capture(*(view[:, :60] for view in pair)).transposed


def test_axis_and_encoding_of_real_captures_are_detected(shared):
    pairs, errors = find_pairs(shared / "data/captures")
    assert (len(pairs), errors) == (14, [])
    for files in pairs:
        capture = read_capture(files.left, files.right)
        assert capture.transposed == ("portrait" in files.name), files.name
        assert (capture.encoding.gamma == 1) == files.name.startswith("pixel"), files.name


@pytest.mark.parametrize(
    ("corrupt_views", "message"),
    [
        (lambda left, right: (left, right[1:]), "160×120 color uint8 but the right view is 160×119"),
        (lambda left, right: (left, right.astype(np.uint16)), "color uint16"),
        (lambda left, right: (left, left), "are identical"),
        (lambda left, right: (left / 255, right * np.nan), "the right view: contains NaN"),
        (lambda left, right: (left / 127.5 - 1, right / 127.5 - 1), "range from -"),
        (lambda left, right: (left.astype(int), right.astype(int)), "int64"),
        (lambda left, right: (left[None], right[None]), r"shape \(1, 120, 160, 3\)"),
        (lambda left, right: (left[:0], right[:0]), "has shape"),
    ],
)
def test_invalid_views_are_rejected_with_the_cause(pair, corrupt_views, message):
    with pytest.raises(DpobsError, match=message):
        read_capture(*corrupt_views(*pair)).require_two_views()


@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_preserves_the_sensor_axis_and_sign(tmp_path, pair, orientation):
    left = save_with_orientation(tmp_path / "l.png", pair[0], orientation)
    right = save_with_orientation(tmp_path / "r.png", pair[1], orientation)
    combined = pair[0] // 2 + pair[1] // 2
    capture = read_capture(left, right, image=save_with_orientation(tmp_path / "c.png", combined, orientation))
    assert torch.equal(capture.left, read_capture(*pair).left)
    assert torch.equal(capture.color_image, read_capture(combined).left)
    assert capture.has_known_order
    with Image.open(left) as image:
        np.testing.assert_array_equal(capture.to_image(capture.left).pixels, ImageOps.exif_transpose(image))


@pytest.mark.parametrize(("orientation", "rotation_count"), [(6, 1), (8, 3)])
def test_pixels_rotated_against_their_exif_tag_are_read_as_displayed(tmp_path, pair, orientation, rotation_count):
    left = save_with_orientation(tmp_path / "l.png", np.rot90(pair[0], rotation_count), orientation)
    right = save_with_orientation(tmp_path / "r.png", np.rot90(pair[1], rotation_count), orientation)
    assert torch.equal(read_capture(left, right).left, read_capture(*pair).left)


def test_views_with_different_exif_orientations_are_rejected(tmp_path, pair):
    left = save_with_orientation(tmp_path / "l.png", pair[0], 3)
    right = save_with_orientation(tmp_path / "r.png", pair[1], 1)
    with pytest.raises(DpobsError, match="different EXIF orientations"):
        read_capture(left, right)


def test_axis_and_swap_options_override_the_defaults(pair):
    assert torch.equal(read_capture(*pair, axis="y", swap=True).left, read_capture(*pair).right.mT)


def test_swapped_views_are_not_reordered_automatically(pair):
    assert torch.equal(read_capture(*pair[::-1]).left, read_capture(*pair).right)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_views_are_independent_of_bit_depth_and_file_format(tmp_path, pair, bits, suffix):
    paths = [tmp_path / f"vue é {name}{suffix.upper()}" for name in "lr"]
    dtype = np.uint8 if bits == 8 else np.uint16
    for path, view in zip(paths, pair, strict=True):
        write_image(path, DecodedImage(np.rint(view / 255 * (2**bits - 1)).astype(dtype), white_level=2**bits - 1))
    torch.testing.assert_close(read_capture(*paths).right, read_capture(*pair).right, atol=5e-4, rtol=0)
