"""Whether hybrid runs as a command, which owns its process, or as a library inside another program.

Only a command may print progress, change process-wide settings, or name flags in error messages.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_running_command_count = 0  # a count, because commands may overlap in the threads of one process
_count_lock = threading.Lock()


@contextmanager
def enter_command_mode() -> Iterator[None]:
    """Run the body as a command. The mode applies to every thread of the process."""
    global _running_command_count
    with _count_lock:
        _running_command_count += 1
    try:
        yield
    finally:
        with _count_lock:
            _running_command_count -= 1


def is_command_mode() -> bool:
    """Return whether the `hybrid` command, or one of its worker processes, is running."""
    return _running_command_count > 0


def format_flag(name: str) -> str:
    """Return the flag of the parameter or field `name`: `--max-active` for `max_active`."""
    return "--" + name.replace("_", "-")


def format_option_name(name: str) -> str:
    """Return the option `name` as the caller typed it: `--max-active` or, from Python, `max_active`."""
    return format_flag(name) if is_command_mode() else name
