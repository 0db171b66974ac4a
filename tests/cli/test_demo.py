"""`dpobs demo`."""

import numpy as np

from dpobs.inference.correction import Correction
from dpobs.io.images import read_image


def test_demo_improves_psnr_and_restore_reproduces_its_output(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Correction, "compute_grain_loss", lambda self: None)  # evaluation adds no grain
    table_rows = [line.split() for line in cli("demo", "-o", tmp_path).splitlines()]
    input_psnr, restored_psnr = next(row[1:3] for row in table_rows if row[0] == "psnr")
    assert float(restored_psnr) > float(input_psnr) + 3

    cli("restore", tmp_path / "left.png", tmp_path / "right.png", "-o", tmp_path / "actual.png")
    expected = read_image(tmp_path / "restored.png").pixels.astype(int)
    np.testing.assert_allclose(read_image(tmp_path / "actual.png").pixels, expected, atol=1)
    assert read_image(tmp_path / "figure.png").pixels.shape[1] > 5 * 528  # five panels
