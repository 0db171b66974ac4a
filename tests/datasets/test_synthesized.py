from dataclasses import replace

import pytest
import torch

from dpobs import DpobsError
from dpobs.datasets import SynthesizedSet, open_dataset
from dpobs.datasets.synthesized import write_synthesized_set


@pytest.mark.parametrize(("color", "bit_depth"), [(False, 8), (True, 16)])
def test_round_trip_is_bit_exact(make_options, get_scene_names, photos, tmp_path, color, bit_depth):
    options = make_options(photos, colour=color)
    options = replace(options, synthesis=options.synthesis | {"bits": bit_depth})
    write_synthesized_set(tmp_path, options, {"train": 2, "val": 1, "test": 3})
    stored = open_dataset(make_options(tmp_path, colour=color), "test")
    rendered = open_dataset(options, "test")
    assert type(stored) is SynthesizedSet
    assert len(stored) == 3
    assert get_scene_names(stored) == get_scene_names(rendered)
    for index in range(3):
        torch.testing.assert_close(stored[index], rendered[index], atol=0, rtol=0)


def test_split_subdirectory_is_rejected_as_root(make_options, photos, tmp_path):
    write_synthesized_set(tmp_path, make_options(photos), {"test": 1})
    with pytest.raises(DpobsError, match="specify the output directory of `dpobs synth`"):
        open_dataset(make_options(tmp_path / "test"), "test")


def test_non_empty_output_directory_is_rejected(make_options, photos, tmp_path):
    write_synthesized_set(tmp_path, make_options(photos), {"test": 1})
    with pytest.raises(DpobsError, match="not empty"):
        write_synthesized_set(tmp_path, make_options(photos), {"test": 1})


def test_interrupted_dataset_is_rejected(make_options, photos, tmp_path):
    def raise_interrupt(completed_count, total_count):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_synthesized_set(tmp_path, make_options(photos), {"test": 2}, raise_interrupt)
    with pytest.raises(DpobsError, match="did not finish"):
        open_dataset(make_options(tmp_path), "test")
