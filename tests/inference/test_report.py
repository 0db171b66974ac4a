"""The message that reports a restoration."""

import torch

from dpobs.inference.report import ChangeCounter, describe_outcome
from dpobs.inference.view_order import ViewOrder


def test_changes_below_the_visibility_threshold_are_reported_as_faint():
    before = torch.zeros(1, 10, 10)
    after = before.index_fill(1, torch.tensor(0), 2 / 255)
    changes = ChangeCounter((10, 10))
    changes.add_rows(before, after, slice(0, 10))
    expected = "no obstruction was found (only faint corrections were applied, to 10.0% of the pixels)"
    assert describe_outcome(changes, ViewOrder.AS_GIVEN, is_swapped=False) == expected
