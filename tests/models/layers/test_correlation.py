from unittest.mock import Mock

import pytest
import torch
from scipy import ndimage

from dpobs.models.layers.correlation import correlate

SHIFTS = [index / 4 for index in range(17)]


@pytest.mark.parametrize("shift", SHIFTS[1:])
def test_cost_peaks_at_true_shift(shift, rng):
    right = ndimage.gaussian_filter(rng.standard_normal((1, 16, 24, 201)), 1.5, axes=(3,))
    left = ndimage.shift(right, (0, 0, 0, shift), order=5, mode="nearest")
    costs = correlate(torch.from_numpy(left), torch.from_numpy(right), SHIFTS)
    assert SHIFTS[costs[..., 10:-10].mean((0, 2, 3)).argmax()] == shift


def test_integer_shift_equals_direct_inner_product():
    left, right = torch.randn(2, 1, 3, 4, 19)
    expected = (left[..., 2:] * right[..., :-2]).sum(1)
    torch.testing.assert_close(correlate(left, right, [0, 0.5, 2])[:, 2, :, 2:], expected)


def test_fft_count_and_saved_memory_are_independent_of_shift_count(monkeypatch):
    left, right = torch.randn(2, 1, 64, 8, 96, requires_grad=True)
    rfft = Mock(wraps=torch.fft.rfft)
    monkeypatch.setattr(torch.fft, "rfft", rfft)

    def measure_saved_bytes(shifts):
        bytes_by_storage = {}

        def record_storage(tensor):
            bytes_by_storage[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(record_storage, lambda tensor: tensor):
            correlate(left, right, shifts).sum().backward()
        return sum(bytes_by_storage.values())

    assert measure_saved_bytes([index / 16 for index in range(65)]) == measure_saved_bytes([0, 3.5]) > 0
    assert rfft.call_count == 2
