"""Exceptions for errors that the user can fix. The command line prints them without a traceback."""

import logging
import shlex
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_MAX_FAILURE_FRACTION = 0.1
_FAILURE_COUNT_MARGIN = 3

log = logging.getLogger(__name__)
# Without a handler, Python would print the library's warnings to stderr. It is added here, because importing
# `logging` in `hybrid/__init__.py` would slow down the quick check of each step of a recipe.
logging.getLogger("hybrid").addHandler(logging.NullHandler())


class HybridError(Exception):
    """An error in the user's input or environment. The message states the cause and the fix."""


class FileError(HybridError):
    """An error in a file, formatted as `path:line_number: message`.

    Attributes:
        key: The id of the invalid table entry, or None if the error concerns no single entry.
    """

    def __init__(self, path: Path, line_number: int | None, message: str, key: str | None = None) -> None:
        super().__init__(f"{path}:{line_number}: {message}" if line_number else f"{path}: {message}")
        self.key = key
        self._constructor_arguments = (path, line_number, message, key)

    def __reduce__(self) -> tuple:
        """Support pickling, which returns the error from a Dask worker to the client."""
        return FileError, self._constructor_arguments


def format_install_command(extra: str) -> str:
    """Return the shell command that installs the optional dependency group `extra`.

    It names this interpreter: another environment's pip would fetch an unrelated package called hybrid.
    """
    return f"{shlex.quote(sys.executable)} -m pip install 'hybrid[{extra}]'"


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a ModuleNotFoundError in the block to a HybridError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise HybridError(f"this needs {error.name}. Run: {format_install_command(extra)}") from None


def report_failures(reasons: Mapping[str, str], utterance_count: int, action: str) -> None:
    """Log the utterances that a step skipped.

    Args:
        reasons: The error message of each failed utterance, by utterance id.
        utterance_count: The number of utterances attempted, including the failed ones.
        action: The verb that completes "could not ...", such as "align".

    Raises:
        HybridError: If the failures exceed 10% of `utterance_count` plus 3, or half of it.
    """
    if not reasons:
        return
    for utterance_id, reason in reasons.items():
        log.info("could not %s %s: %s", action, utterance_id, reason)
    first_id, first_reason = next(iter(reasons.items()))
    summary = (
        f"could not {action} {len(reasons)} of {utterance_count} utterances; "
        f"the first is {first_id}: {first_reason}"
    )
    max_failures = min(_MAX_FAILURE_FRACTION * utterance_count + _FAILURE_COUNT_MARGIN, utterance_count / 2)
    if len(reasons) > max_failures:
        raise HybridError(summary)
    log.warning(summary)
