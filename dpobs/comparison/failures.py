"""Per-entry error isolation. A model may be third-party code, and its failure must not abort the other entries."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dpobs.errors import DpobsError

_logger = logging.getLogger("dpobs")


@dataclass(frozen=True)
class Failure:
    """An exception raised while processing one entry.

    Attributes:
        entry_name: The entry that failed.
        phase: The work in progress, for display, such as "training".
        message: The exception's message, on one line.
    """

    entry_name: str
    phase: str
    message: str

    def __str__(self) -> str:
        return f"{self.entry_name} failed in {self.phase}: {self.message}"


class FailureCollector:
    """Converts the exceptions of one entry into `Failure` records.

    Attributes:
        failures: The failures passed to the constructor, followed by those caught since.
    """

    def __init__(self, entry_name: str, failures: tuple[Failure, ...] = ()) -> None:
        self.entry_name = entry_name
        self.failures = failures

    @contextmanager
    def catch(self, phase: str) -> Iterator[None]:
        """Log, record and suppress any `Exception` in the block. `KeyboardInterrupt` propagates."""
        try:
            yield
        except Exception as error:
            is_unexpected = not isinstance(error, DpobsError)
            message = " ".join(str(error).split())
            if is_unexpected:
                message = f"{type(error).__name__}: {message}"
            failure = Failure(self.entry_name, phase, message)
            self.failures += (failure,)
            _logger.error("%s", failure, exc_info=is_unexpected)
