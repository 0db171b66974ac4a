"""The contract checks of backbones and heads."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dpobs.models.backbones.base import Backbone, build_backbone, run_backbone
from dpobs.registry import HEADS
from dpobs.testing.assertions import assert_shape, assert_true, prefix_failures, seed_torch

_BATCH_SIZE = 2
_MIN_SIDE = 12
_FEATURE_CHANNELS = 8
_LOCALITY_WIDTH = 1024  # the first quarter of this many pixels must not affect the last column
_TOLERANCE = 1e-4  # relative to the largest output


def check_backbone(backbone: Mapping[str, Any]) -> None:
    """Check that a backbone satisfies the `Backbone` contract.

    This checks its declared channels, stride, size multiple and `tiles_exactly`, its gradients, that a sample does
    not depend on its batch in eval mode, and that the state dict determines the output.

    Args:
        backbone: A config without `in_channels`.

    Raises:
        DpobsError: If the config is invalid, or a required attribute is missing.
        AssertionError: If any other check fails.
    """
    for in_channels in (1, 2):
        with seed_torch(), prefix_failures(f"{backbone['type']}, with in_channels={in_channels}"):
            build_module = partial(build_backbone, backbone, in_channels)
            module = build_module().eval()
            min_side = max(_MIN_SIDE, getattr(module, "smallest_size", Backbone.smallest_size))
            # Odd multiples expose a `size_multiple` that is too small.
            height = (math.ceil(min_side / module.size_multiple) | 1) * module.size_multiple
            width = height + 2 * module.size_multiple
            images = torch.rand(_BATCH_SIZE, in_channels, height, width)
            stride = getattr(module, "output_stride", Backbone.output_stride)
            expected_shape = (_BATCH_SIZE, module.out_channels, height // stride, width // stride)
            remedy = "correct out_channels, output_stride or size_multiple"
            assert_shape("the output", _compute_features(module, images), expected_shape, remedy)
            _check_module(build_module, _compute_features, images)
            if module.tiles_exactly:
                _check_locality(module, in_channels, height)


def check_head(head: Mapping[str, Any]) -> None:
    """Check that a head satisfies the contract of `HEADS`.

    This checks its output's shape, that it is float32 under mixed precision, its gradients, that a sample does not
    depend on its batch in eval mode, and that the state dict determines the output.

    Args:
        head: A config without `in_channels` and `out_channels`.

    Raises:
        DpobsError: If the config is invalid.
        AssertionError: If any other check fails.
    """
    for out_channels in (1, 3):
        with seed_torch(), prefix_failures(f"{head['type']}, with out_channels={out_channels}"):
            build_module = partial(HEADS.build, head, in_channels=_FEATURE_CHANNELS, out_channels=out_channels)
            module = build_module().eval()
            scale = getattr(module, "upscale_factor", 1)
            features = torch.randn(_BATCH_SIZE, _FEATURE_CHANNELS, _MIN_SIDE, 2 * _MIN_SIDE)
            image = torch.rand(_BATCH_SIZE, out_channels, scale * _MIN_SIDE, 2 * scale * _MIN_SIDE)
            with torch.autocast("cpu", torch.bfloat16):
                output = module(features.bfloat16(), image)
            assert_shape("the output", output, tuple(image.shape), "use out_channels, and declare upscale_factor")
            assert_true(
                output.dtype == torch.float32,
                f"the output is {output.dtype} under mixed precision, which holds only 8 bits; call `.float()`",
            )
            _check_module(build_module, nn.Module.__call__, features, image)


def _compute_features(backbone: nn.Module, images: Tensor) -> Tensor:
    return run_backbone(backbone, images).features


def _are_close(actual: Tensor, expected: Tensor) -> bool:
    return bool((actual - expected).abs().max() <= _TOLERANCE * expected.abs().max())


def _check_module(build_module: Callable[[], nn.Module], run_module: Callable[..., Tensor], *inputs: Tensor) -> None:
    """Check the properties that training and weights files rely on. `run_module` takes a module and `inputs`."""
    module = build_module().train()
    differentiable_input = inputs[0].clone().requires_grad_()
    output = run_module(module, differentiable_input, *inputs[1:])
    assert_true(output.isfinite().all(), "the output has NaN or infinite values")
    assert_true(output.requires_grad, "the output has no gradient; do not detach it")
    output.backward(torch.randn_like(output))
    gradients = [tensor.grad for tensor in (differentiable_input, *module.parameters()) if tensor.grad is not None]
    assert_true(all(gradient.isfinite().all() for gradient in gradients), "a gradient has NaN or infinite values")

    reloaded = build_module().eval()
    reloaded.load_state_dict(module.eval().state_dict())
    with torch.no_grad():
        expected = run_module(module, *inputs)
        assert_true(
            _are_close(run_module(reloaded, *inputs), expected),
            "two instances with the same state dict differ in eval mode; register every random tensor and layer",
        )
        assert_true(
            _are_close(run_module(module, *(values[:1] for values in inputs)), expected[:1]),
            "a sample depends on the rest of its batch in eval mode; compute statistics per sample",
        )


@torch.no_grad()
def _check_locality(backbone: Any, in_channels: int, height: int) -> None:
    width = math.ceil(_LOCALITY_WIDTH / backbone.size_multiple) * backbone.size_multiple
    images = torch.rand(1, in_channels, height, width)
    changed_images = images.clone()
    changed_images[..., : width // 4] = 1
    assert_true(
        _are_close(_compute_features(backbone, changed_images)[..., -1], _compute_features(backbone, images)[..., -1]),
        f"the output depends on pixels {3 * width // 4} columns away; set tiles_exactly=False",
    )
