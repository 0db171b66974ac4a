"""Size-limited downloads into memory, with retries. The caller verifies the hash before it writes to the cache."""

import io
import logging
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from dpobs.errors import DpobsError
from dpobs.utils.progress import show_progress_bar

MAX_FILE_BYTES = 2**30

_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 2**18
_MAX_ATTEMPTS = 5
_INITIAL_BACKOFF_SECONDS = 0.5  # doubles with every retry
_MAX_RETRY_AFTER_SECONDS = 60
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
# hf://OWNER/NAME, or https://huggingface.co/OWNER/NAME with no further path.
_HUB_REPOSITORY_PATTERN = re.compile(r"(?:hf://|https://huggingface\.co/(?=[^/]+/[^/]+/?$))(?P<repo_id>.*?)/?")

_logger = logging.getLogger("dpobs")


def read_from_mirror(mirror: str, filename: str, max_bytes: int) -> bytes:
    """Return the content of a file in a mirror.

    Args:
        mirror: A Hugging Face Hub repository, a base URL or a local directory.
        filename: The file's name in the mirror.
        max_bytes: The size limit.

    Raises:
        DpobsError: If the file cannot be read or exceeds `max_bytes`.
    """
    if match := _HUB_REPOSITORY_PATTERN.fullmatch(mirror):
        repo_id = match["repo_id"].removesuffix(".git")
        source = f"hf://{repo_id}/{filename}"
        return _download_with_retries(source, partial(_request_hub_file, repo_id, filename, source, max_bytes))
    if re.match("https?://", mirror, re.IGNORECASE):
        return download_url(f"{mirror.rstrip('/')}/{filename}", max_bytes)
    return _read_file(Path(mirror.removeprefix("file://")).expanduser() / filename, max_bytes)


def download_url(url: str, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    """Download `url` with a progress bar. Credentials in it appear in no log line or error message.

    Raises:
        DpobsError: If `HF_HUB_OFFLINE` is set, every attempt fails, or the response exceeds `max_bytes`.
    """
    redacted_url = re.sub("//[^/]*@", "//", url)
    return _download_with_retries(redacted_url, partial(_request_url, url, redacted_url, max_bytes))


def _download_with_retries(source: str, request: Callable[[], bytes]) -> bytes:
    """Call `request` again, with exponential backoff, while it fails transiently. `source` names it in messages."""
    import tenacity
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        raise DpobsError(f"{source}: not downloaded, because HF_HUB_OFFLINE is set; unset it")
    backoff = tenacity.wait_exponential(_INITIAL_BACKOFF_SECONDS)

    def compute_delay(state: Any) -> float:
        return max(backoff(state), _parse_retry_after(state.outcome.exception()))

    def log_retry(state: Any) -> None:
        cause = _describe_error(state.outcome.exception())
        _logger.info("%s: download failed (%s); retrying in %.1f s", source, cause, state.upcoming_sleep)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        wait=compute_delay,
        before_sleep=log_retry,
        reraise=True,
    )
    _logger.info("downloading %s", source)
    try:
        return retrying(request)
    except DpobsError:
        raise
    except Exception as error:  # requests and the Hub client's HTTP and Xet backends have no common exception class
        raise DpobsError(f"{source}: download failed ({_describe_error(error)})") from None


def _request_url(url: str, redacted_url: str, max_bytes: int) -> bytes:
    import pooch  # type: ignore[import-untyped]

    with show_progress_bar("downloading") as on_progress:
        buffer = _DownloadBuffer(redacted_url, max_bytes, on_progress)
        # The downloader is called directly, since pooch.retrieve logs the URL with its credentials.
        downloader = pooch.HTTPDownloader(
            chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS, hooks={"response": buffer.read_content_length}
        )
        downloader(url, buffer, None)
    return buffer.getvalue()


class _DownloadBuffer(io.BytesIO):
    """An in-memory file that reports progress and aborts the download above `max_bytes`."""

    def __init__(self, source: str, max_bytes: int, on_progress: Callable[[int, int], None]) -> None:
        super().__init__()
        self._source = source
        self._max_bytes = max_bytes
        self._total_bytes = max_bytes
        self._on_progress = on_progress

    def read_content_length(self, response: Any, **request_options: Any) -> None:
        """Take the progress bar's total from `response`. This is a `requests` response hook."""
        content_length = response.headers.get("Content-Length", "")
        self._total_bytes = int(content_length) if content_length.isdecimal() else self._max_bytes

    def write(self, chunk: Any) -> int:
        written_bytes = super().write(chunk)
        _validate_size(self._source, self.tell(), self._max_bytes)
        self._on_progress(self.tell(), self._total_bytes)
        return written_bytes


def _request_hub_file(repo_id: str, filename: str, source: str, max_bytes: int) -> bytes:
    """Download with the Hub client, which sends the user's token unless `HF_HUB_DISABLE_IMPLICIT_TOKEN` is set."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HFValidationError

    # The dpobs cache is the only persistent copy, so the Hub's cache is neither read nor written.
    with tempfile.TemporaryDirectory() as directory:
        try:
            path = hf_hub_download(
                repo_id,
                filename,
                local_dir=directory,
                force_download=True,
                etag_timeout=_TIMEOUT_SECONDS,
                tqdm_class=_create_size_limited_tqdm(source, max_bytes),
            )
        except HFValidationError:
            raise DpobsError(f"hf://{repo_id}: not a valid repository; write it as hf://OWNER/NAME") from None
        except ValueError as error:  # a forced download wraps the error of its HEAD request
            raise (error.__cause__ or error) from None
        return _read_file(Path(path), max_bytes)


def _create_size_limited_tqdm(source: str, max_bytes: int) -> Any:
    """Return a progress bar class that aborts above `max_bytes`. It is the only hook that `hf_hub_download` offers."""
    from huggingface_hub.utils import tqdm

    class SizeLimitedTqdm(tqdm):
        def __init__(self, **options: Any) -> None:
            super().__init__(**options | {"leave": False})
            self._received_bytes = 0  # a disabled bar does not count
            _validate_size(source, options.get("total") or 0, max_bytes)

        def update(self, n: Any = 1) -> Any:
            self._received_bytes += n
            _validate_size(source, self._received_bytes, max_bytes)
            return super().update(n)

        def update_transfer(self, *args: Any, **kwargs: Any) -> None:
            """Ignore Xet's network traffic, which may exceed the file size and would otherwise go to `update`."""

        set_transfer_postfix_str = update_transfer

    return SizeLimitedTqdm


def _read_file(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise DpobsError(f"{path}: {error.strerror}") from None
    _validate_size(str(path), len(content), max_bytes)
    return content


def _validate_size(source: str, byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise DpobsError(f"{source}: larger than the expected {max_bytes:,} bytes")


def _get_error_status(error: BaseException) -> int | None:
    """Return the HTTP status code that caused `error`, or None if it has another cause."""
    response = getattr(error, "response", None)
    return response.status_code if response is not None and response.status_code >= HTTPStatus.BAD_REQUEST else None


def _is_transient(error: BaseException) -> bool:
    """Return whether `error` is an overloaded server, a timeout or a broken connection."""
    import httpx2
    from requests import exceptions

    if status := _get_error_status(error):
        return status in _TRANSIENT_STATUS_CODES
    requests_errors = (exceptions.ConnectionError, exceptions.ChunkedEncodingError, exceptions.Timeout)
    hub_errors = (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.TimeoutException)
    return isinstance(error, requests_errors + hub_errors)


def _parse_retry_after(error: Any) -> float:
    """Return the delay in seconds that the response of `error` requests in `Retry-After`, or 0 if there is none."""
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    if _get_error_status(error):
        with suppress(InvalidHeader):
            return min(Retry().get_retry_after(error.response) or 0, _MAX_RETRY_AFTER_SECONDS)
    return 0


def _describe_error(error: BaseException) -> str:
    """Return the HTTP status or the exception's type, but never its message, which may contain credentials."""
    status = _get_error_status(error)
    return f"HTTP status {status}" if status else type(error).__name__
