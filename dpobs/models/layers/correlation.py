"""Subpixel correlation of two views by phase shift (Jeon et al., CVPR 2015)."""

import math
from collections import defaultdict
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

_RINGING_MARGIN = 8  # pixels of padding in which the ringing from the FFT's wraparound decays
_FFT_LENGTH_MULTIPLE = 16


def correlate(left: Tensor, right: Tensor, shifts: Sequence[float]) -> Tensor:
    """Compute the inner products of `left(x)` and `right(x - shift)` over the channels.

    All shifts share one forward FFT, and shifts with the same fractional part share one inverse FFT. The shifted
    features are recomputed in the backward pass, so memory does not grow with channels times shifts.

    Args:
        left, right: (B, C, H, W) features of the two views.
        shifts: Disparities in pixels. They are non-negative: near objects lie further right in the left view.

    Returns:
        A float32 cost volume of shape (B, len(shifts), H, W).
    """
    width = left.shape[-1]
    left_padding = math.ceil(max(shifts)) + _RINGING_MARGIN
    min_length = left_padding + width + _RINGING_MARGIN
    fft_length = (min_length + _FFT_LENGTH_MULTIPLE - 1) // _FFT_LENGTH_MULTIPLE * _FFT_LENGTH_MULTIPLE
    shifts_by_fraction = defaultdict(list)
    for shift in shifts:
        shifts_by_fraction[round(shift % 1, 6)].append(shift)

    def compute_products(left: Tensor, source: Tensor, fraction: float) -> Tensor:
        """`source` is the padded right view if `fraction` is 0, and its spectrum otherwise."""
        if fraction:
            frequencies = torch.arange(fft_length // 2 + 1, device=left.device)
            phase = frequencies * (-2 * math.pi * fraction) / fft_length
            source = torch.fft.irfft(source * torch.polar(torch.ones_like(phase), phase), fft_length)
        starts = [left_padding - round(shift - fraction) for shift in shifts_by_fraction[fraction]]
        return torch.stack([(left * source[..., start : start + width]).sum(1) for start in starts], dim=1)

    with torch.autocast(left.device.type, enabled=False):
        left = left.float().contiguous()
        padding = (left_padding, fft_length - left_padding - width, 0, 0)
        padded = F.pad(right.float().contiguous(), padding, "replicate")
        spectrum = torch.fft.rfft(padded)
        costs_by_shift: dict[float, Tensor] = {}
        for fraction, shift_group in shifts_by_fraction.items():
            source = spectrum if fraction else padded
            if torch.is_grad_enabled():
                costs = checkpoint(compute_products, left, source, fraction, use_reentrant=False)
            else:
                costs = compute_products(left, source, fraction)
            costs_by_shift.update(zip(shift_group, costs.unbind(1), strict=True))
    return torch.stack([costs_by_shift[shift] for shift in shifts], dim=1)
