import numpy as np
import pytest
from PIL import Image

from dpobs.io.capture import read_capture

ROWS, COLUMNS = np.mgrid[:120, :160]
HOLE = (ROWS - 50) ** 2 + (COLUMNS - 70) ** 2 < 30**2


@pytest.mark.parametrize(
    ("name", "draw_mask"),
    [
        ("painted.png", lambda photo: HOLE * 255),
        ("labels.png", lambda photo: HOLE * (1 + ROWS % 3)),
        ("black_of_1.png", lambda photo: np.where(HOLE, 255, 1)),
        ("gray_and_white.png", lambda photo: HOLE * np.where(ROWS < 50, 128, 255)),
        ("noisy.jpg", lambda photo: HOLE * 255),
        ("erased.png", lambda photo: np.dstack([photo, ~HOLE * 255])),
        ("strokes_on_empty_layer.png", lambda photo: np.dstack([photo * 0, HOLE * 255])),
        ("nearly_opaque.png", lambda photo: np.dstack([*[HOLE * 255] * 3, 254 + ROWS % 2])),
    ],
)
def test_hole_is_read_as_editors_save_it(tmp_path, pair, name, draw_mask):
    Image.fromarray(draw_mask(pair[0]).astype(np.uint8)).save(tmp_path / name)
    np.testing.assert_array_equal(read_capture(*pair).read_hole(tmp_path / name)[0], HOLE)


@pytest.mark.parametrize(("value", "expected"), [(0, 0), (1, 0), (255, 1)])
def test_uniform_mask_is_empty_or_full(pair, value, expected):
    assert read_capture(*pair).read_hole(np.full(HOLE.shape, value, np.uint8)).mean() == expected
