"""Reading ahead of a consumer in a background thread."""

from collections.abc import Generator, Iterable
from queue import SimpleQueue
from threading import Thread


def prefetch[Item](items: Iterable[Item]) -> Generator[Item]:
    """Yield `items`, while a background thread computes the next one. An exception is raised in its item's turn.

    An item is yielded as soon as it is ready, even if the next one blocks. After the generator is closed, the thread
    finishes at most one more item, which is discarded.
    """
    requests: SimpleQueue[bool] = SimpleQueue()
    responses: SimpleQueue[tuple[Item] | BaseException] = SimpleQueue()
    iterator = iter(items)

    def produce_items() -> None:
        try:
            while requests.get():
                responses.put((next(iterator),))
        except BaseException as error:  # includes StopIteration
            responses.put(error)

    # An executor's threads are joined at exit, which would hang on a feed that blocks.
    Thread(target=produce_items, name="dpobs-prefetch", daemon=True).start()
    try:
        requests.put(True)
        while isinstance(response := responses.get(), tuple):
            requests.put(True)
            yield response[0]
        if not isinstance(response, StopIteration):
            raise response
    finally:
        requests.put(False)
