"""The contract checks of losses and evaluators, which both compare a prediction with the ground truth."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from dpobs.evaluation import Evaluator
from dpobs.models.losses import Loss, Term
from dpobs.registry import EVALUATORS, LOSSES
from dpobs.structures import Sample, is_mask, stack_samples
from dpobs.synthesis.masks import build_mask_dict
from dpobs.synthesis.renderer import build_view_dict
from dpobs.testing.assertions import assert_shape, assert_true, copy_by_pickle, prefix_failures, seed_torch

_SIZE = (32, 48)


def check_loss(loss: Mapping[str, Any]) -> None:
    """Check that a loss is a finite scalar with a gradient, on grayscale and color batches.

    A loss with a `target` must also be lower for the target than for its inverse, with a finite gradient there.

    Args:
        loss: A config, as in a stage's `losses`.

    Raises:
        DpobsError: If the config is invalid.
        AssertionError: If any other check fails.
    """
    term = LOSSES.build(loss)
    for channel_count in (1, 3):
        with seed_torch(), prefix_failures(f"{loss['type']}, on {channel_count} channel(s)"):
            batch = stack_samples([_generate_sample(channel_count) for _ in range(2)])
            default_key = "mask" if is_mask(term.prediction) else "clean"
            target = batch.get(getattr(term, "target", default_key), batch[default_key])
            wrong_value, gradient = _differentiate_loss(term, 1 - target, batch)
            assert_true(gradient.any(), "the gradient is zero for a wrong prediction")
            if isinstance(term, Loss):
                with prefix_failures("for a prediction that equals the target"):
                    perfect_value, _ = _differentiate_loss(term, target, batch)
                assert_true(perfect_value < wrong_value, "the loss is not lower for the target; check its sign")


def check_evaluator(evaluator: Mapping[str, Any]) -> None:
    """Check that an evaluator satisfies the `Evaluator` contract, on grayscale and color samples.

    This checks that its metrics are finite numbers for one and for several samples, that `lower_is_better` is right,
    that it keeps no state and leaves its inputs unchanged, and that it accepts a sample without masks.

    Args:
        evaluator: A config, as in `evaluators`.

    Raises:
        DpobsError: If the config is invalid.
        AssertionError: If any other check fails.
    """
    instance = EVALUATORS.build(evaluator)
    for channel_count in (1, 3):
        with seed_torch(), prefix_failures(f"{evaluator['type']}, on {channel_count} channel(s)"):
            _check_metrics(instance, [_generate_sample(channel_count) for _ in range(2)])
            _check_optional_keys(instance, _generate_sample(channel_count))


def _generate_sample(channel_count: int) -> Sample:
    """Return random views and masks, with all keys of a rendered sample."""
    views = build_view_dict(*torch.rand(4, channel_count, *_SIZE))
    return views | build_mask_dict(*(torch.rand(2, 1, *_SIZE) < 0.3))


def _differentiate_loss(term: Term, prediction: Tensor, batch: Sample) -> tuple[float, Tensor]:
    """Return the value of `term` and its gradient with respect to `prediction`, having checked both."""
    prediction = prediction.clone().requires_grad_()
    value = term({term.prediction: prediction}, batch)
    assert_shape("the loss", value, (), "reduce it with a mean")
    assert_true(value.isfinite(), f"the loss is {value.item()}")
    assert_true(value.requires_grad, "the loss has no gradient; do not detach the prediction")
    (gradient,) = torch.autograd.grad(value, prediction)
    assert_true(gradient.isfinite().all(), "the gradient is not finite; add an epsilon under roots and logarithms")
    return value.item(), gradient


def _predict_perfectly(sample: Sample) -> Sample:
    return {"restored": sample["clean"].clone(), "mask": sample["mask"].clone()}


def _predict_wrongly(sample: Sample) -> Sample:
    return {"restored": sample["image"].clone(), "mask": sample["mask"].flip(-1)}


def _check_metrics(evaluator: Evaluator, samples: list[Sample]) -> None:
    prediction = _predict_wrongly(samples[0])
    inputs = [*prediction.values(), *samples[0].values()]
    original_inputs = [values.clone() for values in inputs]
    first_metrics = evaluator.compute_sample_metrics(prediction, samples[0])
    are_unchanged = all(map(torch.equal, inputs, original_inputs, strict=True))
    assert_true(are_unchanged, "it modifies its inputs, which other evaluators read")
    _check_values(first_metrics)

    wrong_values = [evaluator(_predict_wrongly(sample), sample) for sample in samples]
    wrong = evaluator.aggregate(copy_by_pickle(wrong_values, "its values must be picklable for distributed runs"))
    perfect = evaluator.aggregate([evaluator(_predict_perfectly(sample), sample) for sample in samples])
    _check_values(wrong)
    _check_values(perfect)
    assert_true(
        evaluator.compute_sample_metrics(prediction, samples[0]) == first_metrics,
        "a result depends on earlier calls; return statistics from `__call__`, and pool them in `aggregate`",
    )
    sign = -1 if evaluator.lower_is_better else 1
    for name in perfect.keys() & wrong.keys():
        assert_true(
            sign * perfect[name] >= sign * wrong[name],
            f"{name} is {perfect[name]:g} for the ground truth and {wrong[name]:g} for a wrong prediction; "
            f"set lower_is_better={not evaluator.lower_is_better}",
        )


def _check_values(metrics: Mapping[str, object]) -> None:
    assert_true(metrics, "it returns no metric for a sample with all ground truth")
    for name, value in metrics.items():
        assert_true(isinstance(value, Real) and math.isfinite(value), f"{name} is {value!r}; return a finite float")


def _check_optional_keys(evaluator: Evaluator, sample: Sample) -> None:
    minimal_sample = {key: sample[key] for key in ("left", "right", "image", "clean")}
    try:
        evaluator(_predict_wrongly(sample), minimal_sample)
    except KeyError as error:
        raise AssertionError(f"it reads {error}, which stored datasets may lack; return {{}} without it") from None
