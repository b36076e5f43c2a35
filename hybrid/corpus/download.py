"""Downloading and extracting corpora."""

import http.client
import logging
import ssl
import tarfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

from hybrid.core.errors import HybridError
from hybrid.execution.progress import show_progress_bar
from hybrid.execution.step_cache import run_step

TIMEOUT_S = 60
RETRY_DELAY_S = 1.0  # doubles with each consecutive failure
_MAX_CONSECUTIVE_FAILURES = 5
_TRANSIENT_CLIENT_ERRORS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_CHUNK_BYTES = 1 << 20

log = logging.getLogger(__name__)


def download_file(url: str, path: Path, error_hint: str) -> None:
    """Download `url` to `path`, unless that exists, resuming after a dropped connection or an earlier run.

    Raises:
        HybridError: The request is invalid, or `_MAX_CONSECUTIVE_FAILURES` consecutive attempts failed
            without progress. The message ends with `error_hint`.
    """
    if path.exists():
        return
    log.info("downloading %s", url)
    partial_path = path.with_name(f".{path.name}.part")
    partial_path.touch()
    max_size = partial_path.stat().st_size
    failure_count = 0
    while True:
        try:
            _download_remainder(url, partial_path)
            break
        except (OSError, http.client.HTTPException) as error:
            size = partial_path.stat().st_size
            failure_count = 1 if size > max_size else failure_count + 1
            max_size = max(max_size, size)
            if failure_count == _MAX_CONSECUTIVE_FAILURES or not _is_transient(error):
                raise HybridError(f"cannot download {url} ({error}). {error_hint}") from None
            log.warning("the download of %s failed (%s); retrying.", url, error)
            time.sleep(RETRY_DELAY_S * 2 ** (failure_count - 1))
    partial_path.replace(path)


def _is_transient(error: Exception) -> bool:
    """Return whether a request that failed with `error` may succeed when it is repeated."""
    if isinstance(error, urllib.error.HTTPError):
        return error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _TRANSIENT_CLIENT_ERRORS
    return isinstance(
        error,
        urllib.error.URLError | ConnectionError | TimeoutError | ssl.SSLError | http.client.HTTPException,
    )


def _download_remainder(url: str, partial_path: Path) -> None:
    """Download the rest of `url` into `partial_path`.

    The download restarts at offset 0 if the remote file has changed or the server ignores range requests.
    """
    validator_path = partial_path.with_suffix(".validator")
    validator = validator_path.read_text() if validator_path.exists() else ""
    # The last byte is requested again, so that the range is valid for a complete file too.
    offset = partial_path.stat().st_size - 1
    headers = {"Range": f"bytes={offset}-", "If-Range": validator} if validator and offset > 0 else {}
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response, partial_path.open("r+b") as file:
        file.seek(offset if response.status == HTTPStatus.PARTIAL_CONTENT else 0)
        file.truncate()
        validator_path.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        expected_bytes = file.tell() + remaining_bytes
        with show_progress_bar("downloading", remaining_bytes) as advance_progress:
            while chunk := response.read1(_CHUNK_BYTES):
                advance_progress(file.write(chunk))
        if file.tell() < expected_bytes:
            raise ConnectionError(f"the connection closed after {file.tell()} of {expected_bytes} bytes")
    validator_path.unlink()


def run_download_step(output_directory: Path, download: Callable[[Path], None], cache_key: object) -> None:
    """Run `download` as a cached step that reruns if `cache_key` changes."""
    run_step("download", output_directory, download, {}, {"source": cache_key})


def download_archive(url: str, directory: Path) -> None:
    """Download the tar archive `url` and extract it into `directory`, rejecting members outside it."""
    archive_path = directory / ".archive"
    error_hint = "Download and extract it manually, and pass the directory as --corpus."
    download_file(url, archive_path, error_hint)
    try:
        with tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="data")
    except (EOFError, tarfile.TarError) as error:
        archive_path.unlink()  # so that the next run downloads it again
        raise HybridError(f"cannot extract {url} ({error}). {error_hint}") from None
    archive_path.unlink()
