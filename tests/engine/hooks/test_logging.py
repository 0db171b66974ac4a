"""The log, scalars and images of a run."""

from mmengine.config import Config
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def test_run_logs_scalars_images_and_eta(tiny_run):
    (vis_directory,) = tiny_run.glob("*/vis_data")
    tags = EventAccumulator(str(vis_directory)).Reload().Tags()
    assert {"train/loss", "train/lr", "val/psnr"} <= set(tags["scalars"])
    assert tags["images"] == ["val_0", "val_1"]
    assert len(list(vis_directory.glob("vis_image/*.png"))) == 2
    assert Config.fromfile(vis_directory / "config.py").stages.remove.crop == [40, 24]
    assert "  eta " in next(tiny_run.glob("*/*.log")).read_text()
