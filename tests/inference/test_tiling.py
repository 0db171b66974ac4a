import numpy as np
import pytest
import torch
import torch.nn.functional as F

from dpobs.inference.tiling import plan_tiles, run_tiled


def apply_box_blur(image):
    return F.avg_pool2d(F.avg_pool2d(image, (1, 9), 1, (0, 4)), (9, 1), 1, (4, 0))


def test_plan_has_aligned_overlapping_tiles():
    plan = plan_tiles((300, 1000), max_side=500)
    assert plan.rows == (slice(0, 300),)
    assert plan.columns == (slice(0, 416), slice(288, 704), slice(576, 1000))


@pytest.mark.parametrize("seed", range(12))
def test_tiled_local_filter_matches_untiled_at_random_sizes(seed):
    rng = np.random.default_rng(seed)
    min_exponent = 0 if seed < 2 else 0.6  # the first two seeds allow tiny frames
    size = [int(1500 ** rng.uniform(min_exponent, 1)) for _ in range(2)]
    max_side = int(rng.integers(1, 700))
    frame = torch.rand(1, *size)
    tile_sides = []

    def predict_tile(rows, columns):
        tile = frame[:, rows, columns]
        tile_sides.extend(tile.shape[1:])
        return {"identity": tile, "blurred": apply_box_blur(tile)}

    actual = run_tiled(predict_tile, plan_tiles(size, max_side))
    torch.testing.assert_close(actual, {"identity": frame, "blurred": apply_box_blur(frame)}, atol=3e-7, rtol=0)
    assert max(tile_sides) <= max(max_side, 384) + 32
