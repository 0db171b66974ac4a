"""Restoring every capture in a directory. A repeated run skips the captures whose outputs are up to date."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import dpobs
from dpobs.errors import DpobsError
from dpobs.inference.directory_inputs import find_inputs
from dpobs.inference.output_records import OutputRecords, hash_json
from dpobs.inference.prefetch import prefetch
from dpobs.inference.restorer import Restorer, Result
from dpobs.io.atomic import compute_sha256
from dpobs.io.capture import Capture, read_capture
from dpobs.io.images import check_header, encode_image
from dpobs.io.pairing import CaptureFiles
from dpobs.utils import dist

_INPUT_ROLES = ("left", "right", "image", "mask")  # stored record keys depend on this order
_DEFAULT_CONTROLS_FINGERPRINT = [1.0, None, "default"]

_logger = logging.getLogger("dpobs")


@dataclass
class RestoreSummary:
    """The outcome of restoring a directory.

    Attributes:
        restored: The names of the captures whose outputs were written.
        skipped: The names of the captures that were up to date.
        failures: An error message for every other capture, every unpaired view and every unreadable subdirectory.
        ignored: The images that belong to no capture. Each is also logged with the reason.
    """

    restored: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)


class DirectoryRestorer:
    """Restores the captures in a directory, reading and writing files in background threads.

    Args:
        restorer: The model to run.
        model_fingerprint: A JSON-serializable value that identifies the weights and the precision.
        output_directory: Receives NAME.png for every capture, or NAME.tif for float images.
        mask_directory: Receives NAME_mask.png, unless it is None.
        scale: See `Restorer.__call__`.
        decode_options: Keyword arguments of `read_capture`.
        strength: See `Restorer.__call__`.
        protect: A mask file that applies to every capture.
        quality: See `Restorer.__call__`.

    Raises:
        DpobsError: If `protect` cannot be read.
    """

    def __init__(
        self,
        restorer: Restorer,
        model_fingerprint: object,
        output_directory: Path,
        mask_directory: Path | None,
        scale: float | None,
        decode_options: Mapping[str, Any],
        *,
        strength: float = 1.0,
        protect: Path | None = None,
        quality: str = "default",
    ) -> None:
        self.restorer = restorer
        self.model_fingerprint = model_fingerprint
        self.output_directory = output_directory
        self.mask_directory = mask_directory
        self.scale = scale
        self.decode_options = decode_options
        self._restore = partial(restorer.restore, strength=strength, protect=protect, quality=quality)
        if protect is not None:
            check_header(protect)
        self._controls_fingerprint = [float(strength), protect and compute_sha256(protect), quality]
        self._records = OutputRecords(output_directory)

    def __call__(self, directory: Path, on_progress: Callable[[int, int], None]) -> RestoreSummary:
        """Restore every capture under `directory`, continuing after failures.

        Args:
            directory: The input directory. It may contain the output directory.
            on_progress: Called with this rank's (completed, total) counts after every capture.

        Returns:
            The outcome of all captures. Under torchrun they are sharded by rank, and every rank returns the total.

        Raises:
            DpobsError: If the output directory is a file, or `directory` contains no captures.
        """
        if self.output_directory.is_file():
            raise DpobsError(f"{self.output_directory}: is a file; the output for a directory must be a directory")
        found = find_inputs(directory, self.output_directory, self.restorer.predictor.model.inputs)
        inputs = dist.all_gather_object(found)[0]  # also a barrier: no rank writes until all have searched
        if dist.is_main_process():
            for path, reason in inputs.ignored.items():
                _logger.warning("ignored %s: %s", path, reason)
            if inputs.earlier_result_count:
                _logger.info("ignored %d earlier result(s) of dpobs in %s", inputs.earlier_result_count, directory)
        if not inputs.captures and not inputs.errors:
            raise DpobsError(f"{directory}: holds no pairs; name the views as in a_left.png and a_right.png")

        total = RestoreSummary(failures=inputs.errors, ignored=list(inputs.ignored))
        rank_summary = self._restore_captures(dist.shard_by_rank(inputs.captures), on_progress)
        for summary in dist.all_gather_object(rank_summary):
            total.restored += summary.restored
            total.skipped += summary.skipped
            total.failures += summary.failures
        return total

    def _restore_captures(
        self, captures: Sequence[CaptureFiles], on_progress: Callable[[int, int], None]
    ) -> RestoreSummary:
        summary = RestoreSummary()
        pending_writes: dict[str, Future[None]] = {}  # at most one, to bound the memory
        with closing(prefetch(map(self._read_if_stale, captures))) as reads, ThreadPoolExecutor(1) as writer:
            for index, (files, read) in enumerate(zip(captures, reads, strict=True)):
                try:
                    if isinstance(read, DpobsError):
                        raise read
                    key, capture = read
                    hole = files.paths.get("mask")
                    result = None if capture is None else self._restore(capture, self.scale, hole)
                except DpobsError as error:
                    summary.failures.append(f"{files.name}: {error}")
                else:
                    _wait_for_writes(pending_writes, summary)
                    if result is None:
                        summary.skipped.append(files.name)
                    else:
                        pending_writes[files.name] = writer.submit(self._write_result, files.name, key, result)
                on_progress(index + 1, len(captures))
            _wait_for_writes(pending_writes, summary)
        return summary

    def _compute_key(self, files: CaptureFiles) -> str:
        """Hash everything that determines a capture's outputs. Changing the layout invalidates stored records."""
        settings = [dpobs.__version__, self.model_fingerprint, self.scale, self.decode_options]
        if self._controls_fingerprint != _DEFAULT_CONTROLS_FINGERPRINT:  # stored records may have no controls
            settings.append(self._controls_fingerprint)
        mask_directory = None if self.mask_directory is None else self._records.to_relative_path(self.mask_directory)
        digests = [compute_sha256(files.paths[role]) if role in files.paths else None for role in _INPUT_ROLES]
        return hash_json([settings, mask_directory, digests])

    def _read_if_stale(self, files: CaptureFiles) -> tuple[str, Capture | None] | DpobsError:
        """Return the record key and the capture, which is None if its outputs are up to date.

        An error is returned, because raising it would end the iteration over the other captures.
        """
        try:
            key = self._compute_key(files)
            if self._records.is_up_to_date(files.name, key):
                return key, None
            return key, read_capture(files.left, files.right, files.paths.get("image"), **self.decode_options)
        except DpobsError as error:
            return error

    def _write_result(self, capture_name: str, key: str, result: Result) -> None:
        image_path = self.output_directory / f"{capture_name}{result.decoded.lossless_suffix}"
        images = {image_path: result.decoded}
        if self.mask_directory is not None:
            images[self.mask_directory / f"{capture_name}_mask.png"] = result.decoded_mask
        contents = {path: encode_image(path, image) for path, image in images.items()}
        self._records.write_outputs(capture_name, key, contents)
        _logger.info("wrote %s", image_path)


def _wait_for_writes(pending_writes: dict[str, Future[None]], summary: RestoreSummary) -> None:
    """Empty `pending_writes`, which is keyed by capture name, and add the outcomes to `summary`."""
    while pending_writes:
        capture_name, future = pending_writes.popitem()
        try:
            future.result()
        except DpobsError as error:
            summary.failures.append(f"{capture_name}: {error}")
        else:
            summary.restored.append(capture_name)
