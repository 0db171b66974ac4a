"""The precision settings are global, so the fixture restores them after every test."""

from contextlib import ExitStack

import pytest
import torch
from torch import backends

import dpobs
from dpobs.utils.precision import tf32_context

CALLER_SETTINGS = {
    "default": lambda: None,
    "ieee": lambda: setattr(backends, "fp32_precision", "ieee"),
    "tf32": lambda: setattr(backends, "fp32_precision", "tf32"),
    "bf16": lambda: setattr(backends, "fp32_precision", "bf16"),
    "cudnn_ieee": lambda: setattr(backends.cudnn, "fp32_precision", "ieee"),
    "conv_ieee": lambda: setattr(backends.cudnn.conv, "fp32_precision", "ieee"),
    "matmul_tf32": lambda: setattr(backends.cuda.matmul, "fp32_precision", "tf32"),
    "legacy_cudnn": lambda: setattr(backends.cudnn, "allow_tf32", False),
    "legacy_matmul": lambda: torch.set_float32_matmul_precision("medium"),
}


@pytest.fixture(autouse=True)
def _restore_settings():
    state = backends._get_fp32_precision_state()
    yield
    backends._set_fp32_precision_state(state)


@pytest.mark.parametrize(("precision", "expected_conv_precision"), [("fast", "tf32"), ("exact", "ieee")])
@pytest.mark.parametrize("caller_setting", CALLER_SETTINGS)
def test_caller_settings_are_overridden_and_restored(caller_setting, precision, expected_conv_precision):
    CALLER_SETTINGS[caller_setting]()
    expected_state = backends._get_fp32_precision_state()
    with tf32_context(precision):
        assert backends.cudnn.conv.fp32_precision == expected_conv_precision
        assert backends.cuda.matmul.fp32_precision == backends.mkldnn.conv.fp32_precision == "ieee"
        assert backends.cudnn.allow_tf32 == (precision == "fast")
        assert not backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == "highest"
    assert backends._get_fp32_precision_state() == expected_state


def test_legacy_flag_is_restored_even_while_unreadable():
    backends.fp32_precision = "ieee"
    with tf32_context("exact"):
        pass
    backends.fp32_precision = "none"
    assert backends.cudnn.allow_tf32


def test_nested_context_restores_outer_precision():
    with tf32_context("fast"), tf32_context("exact"):
        with tf32_context("fast"):
            pass
        assert backends.cudnn.conv.fp32_precision == "ieee"


def test_contexts_may_exit_in_any_order_as_in_threads():
    expected_state = backends._get_fp32_precision_state()
    with ExitStack() as first:
        first.enter_context(tf32_context("fast"))
        with tf32_context("exact"):
            first.close()
            assert backends.cudnn.conv.fp32_precision == "ieee"
    assert backends._get_fp32_precision_state() == expected_state


@pytest.mark.parametrize("caller_setting", ["ieee", "bf16"])
def test_restoration_does_not_depend_on_caller_settings(pair, caller_setting):
    restorer = dpobs.load(precision="exact")
    expected = restorer(*pair).image
    CALLER_SETTINGS[caller_setting]()
    assert (restorer(*pair).image == expected).all()
