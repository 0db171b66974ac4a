"""Assertions that the contract checks share."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def assert_true(condition: object, message: str) -> None:
    """Like `assert`, but also active under `python -O`."""
    if not condition:
        raise AssertionError(message)


def assert_shape(name: str, values: object, expected_shape: tuple[int, ...], remedy: str) -> None:
    """Assert that `values` is a tensor of `expected_shape`."""
    if not isinstance(values, Tensor):
        raise AssertionError(f"{name} is of type {type(values).__name__}; expected a tensor")
    shape = tuple(values.shape)
    assert_true(shape == expected_shape, f"{name} has shape {shape}; expected {expected_shape}; {remedy}")


def copy_by_pickle[T](value: T, message: str) -> T:
    """Return a copy of `value` as another process would receive it. `message` starts the assertion if that fails."""
    try:
        return pickle.loads(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise AssertionError(f"{message}: {error}") from None


@contextmanager
def prefix_failures(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the message of a failed assertion."""
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{prefix}: {error}") from None


@contextmanager
def seed_torch() -> Iterator[None]:
    """Seed torch's CPU generator inside the context, and restore the caller's state afterward."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
