"""Kaldi's extended filenames and table specifiers. As in Kaldi, a leading or trailing | runs a command."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import kaldi_native_io
import numpy as np

from hybrid.core.errors import HybridError

_SPECIFIER_PATTERN = re.compile(r"(?P<flags>(?:\w+,)*(?:ark|scp)(?:,\w+)*):(?P<filenames>.*)", re.DOTALL)


def is_table_specifier(specifier: str) -> bool:
    """Return whether `specifier` is an rspecifier or wspecifier, such as `ark:FILE`, and not a filename."""
    return bool(_SPECIFIER_PATTERN.fullmatch(specifier))


def list_output_files(wspecifier: str) -> list[Path]:
    """Return the files that `wspecifier` writes directly, which excludes stdout and commands."""
    match = _SPECIFIER_PATTERN.fullmatch(wspecifier)
    if not match:
        return []
    has_two_files = {"ark", "scp"} <= set(match["flags"].split(","))
    filenames = match["filenames"].split(",", 1) if has_two_files else [match["filenames"]]
    names = [filename.strip() for filename in filenames]
    return [Path(name) for name in names if name not in ("", "-") and not name.startswith("|")]


@contextmanager
def _open_pipe(command: str, is_output: bool) -> Iterator[IO[bytes]]:
    """Run the shell `command`, and yield its stdin if `is_output`, or else its stdout."""
    stdin = subprocess.PIPE if is_output else None
    stdout = None if is_output else subprocess.PIPE
    with subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout) as process:
        pipe = process.stdin if is_output else process.stdout
        assert pipe
        yield pipe
        if not is_output:
            while pipe.read(1 << 20):  # drain the pipe, or the command would receive SIGPIPE
                pass
    if process.returncode:
        raise HybridError(f"the command '{command.strip()}' failed with status {process.returncode}.")


@contextmanager
def open_input(rxfilename: str) -> Iterator[IO[bytes]]:
    """Open `rxfilename` for binary reading: a path, `-` for stdin, or `COMMAND |`."""
    rxfilename = rxfilename.strip()
    if rxfilename == "-":
        yield sys.stdin.buffer
    elif rxfilename.endswith("|"):
        with _open_pipe(rxfilename[:-1], is_output=False) as pipe:
            yield pipe
    else:
        with Path(rxfilename).open("rb") as file:
            yield file


@contextmanager
def open_output(wxfilename: str) -> Iterator[IO[bytes]]:
    """Open `wxfilename` for binary writing: a path, `-` for stdout, or `| COMMAND`."""
    wxfilename = wxfilename.strip()
    if wxfilename == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif wxfilename.startswith("|"):
        with _open_pipe(wxfilename[1:], is_output=True) as pipe:
            yield pipe
    else:
        with Path(wxfilename).open("wb") as file:
            yield file


@contextmanager
def _translate_table_errors(specifier: str) -> Iterator[None]:
    """Validate `specifier`, and re-raise kaldi_native_io's RuntimeError as a HybridError."""
    if not is_table_specifier(specifier):
        raise HybridError(f"'{specifier}' is not a table specifier. Use one such as ark:{specifier}.")
    try:
        yield
    except RuntimeError as error:
        lines = [line for line in str(error).splitlines() if line.strip()]
        reason = lines[-1] if lines else ""
        raise HybridError(f"cannot use the table '{specifier}': {reason}") from None


@contextmanager
def open_table(specifier: str, table_class: Any) -> Iterator[Any]:
    """Open `specifier` with `table_class`, a reader or writer with kaldi_native_io's interface.

    Raises:
        HybridError: The table cannot be opened, is truncated, or its command fails.
    """
    # After a failed constructor, the class's `__del__` would print a traceback.
    class_without_finalizer = type(table_class.__name__, (table_class,), {"__del__": lambda _: None})
    with _translate_table_errors(specifier), class_without_finalizer(specifier) as table:
        yield table
        if not table._impl.close():  # the public `close` discards this status
            raise HybridError(f"the table '{specifier}' is truncated, or its command failed. Regenerate it.")


def read_table(
    rspecifier: str, reader_class: Any = kaldi_native_io.SequentialFloatMatrixReader
) -> Iterator[tuple[str, Any]]:
    """Yield the (key, value) pairs of `rspecifier`. `reader_class` may reuse a value's memory afterwards."""
    with open_table(rspecifier, reader_class) as table:
        yield from table


@contextmanager
def open_table_writer(wspecifier: str, writer_class: Any) -> Iterator[Callable[[str, np.ndarray], None]]:
    """Yield a function that writes a key and a matrix or integer vector with `writer_class`.

    If `wspecifier` is empty, the function discards its arguments.
    """
    if not wspecifier:
        yield lambda key, value: None
        return
    with open_table(wspecifier, writer_class) as table:
        yield lambda key, value: table.write(key, value if value.ndim == 2 else value.tolist())


class ArchiveWriter:
    """Write serialized objects of types that kaldi_native_io doesn't support, such as lattices.

    Args:
        wspecifier: `ark:FILE`, `ark,t:FILE` or `ark,scp:FILE,SCP`.
        exit_stack: The context that closes the output files.

    Attributes:
        is_text: Whether `wspecifier` requests the text format.
    """

    def __init__(self, wspecifier: str, exit_stack: ExitStack) -> None:
        match = _SPECIFIER_PATTERN.fullmatch(wspecifier)
        flags = match["flags"].split(",") if match else []
        filenames = match["filenames"] if match else ""
        if "ark" not in flags or ("scp" in flags and "," not in filenames):
            raise HybridError(
                f"cannot write to '{wspecifier}'. Use ark:FILE, ark,t:FILE or ark,scp:FILE,SCP."
            )
        self._archive_name = filenames
        scp_name = ""
        if "scp" in flags:
            self._archive_name, scp_name = filenames.split(",", 1)
        self._archive_file = exit_stack.enter_context(open_output(self._archive_name))
        self._scp_file = exit_stack.enter_context(open_output(scp_name)) if scp_name else None
        self.is_text = "t" in flags
        self._should_flush = "f" in flags
        self._byte_offset = 0

    def write(self, key: str, content: bytes) -> None:
        """Append the serialized `content` under `key`, and record its offset in the scp file, if any."""
        self._byte_offset += self._archive_file.write(f"{key} ".encode())
        if self._scp_file:
            self._scp_file.write(f"{key} {self._archive_name}:{self._byte_offset}\n".encode())
        self._byte_offset += self._archive_file.write(content)
        if self._should_flush:
            self._archive_file.flush()
