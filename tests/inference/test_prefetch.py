import itertools
import threading

import pytest

from dpobs.inference.prefetch import prefetch

TIMEOUT_SECONDS = 60


def test_next_item_is_computed_while_the_consumer_holds_the_current_one():
    second_item_started = threading.Event()
    first_item_received = threading.Event()

    def generate_items():
        yield "first"
        second_item_started.set()
        yield first_item_received.wait(TIMEOUT_SECONDS)

    items = prefetch(generate_items())
    assert next(items) == "first"
    assert second_item_started.wait(TIMEOUT_SECONDS)
    first_item_received.set()
    assert list(items) == [True]


def test_closing_stops_the_thread_one_item_ahead():
    earlier_threads = set(threading.enumerate())
    counter = itertools.count()
    items = prefetch(counter)
    assert list(itertools.islice(items, 3)) == [0, 1, 2]
    (thread,) = set(threading.enumerate()) - earlier_threads
    items.close()
    thread.join(TIMEOUT_SECONDS)
    assert not thread.is_alive()
    assert next(counter) == 4


def test_exception_follows_the_earlier_items():
    items = prefetch(1 / divisor for divisor in (1, 0, 2))
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
