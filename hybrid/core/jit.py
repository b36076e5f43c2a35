"""Decorators for Numba kernels, which are compiled once, cached on disk and run without the GIL."""

import functools
import logging
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from hybrid.core.atomic_write import get_cache_directory
from hybrid.core.hashing import hash_source_closure

_COMMON_JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

log = logging.getLogger(__name__)


@functools.cache
def _find_kernel_cache_directory() -> Path | None:
    """Create and return the directory for compiled kernels, or warn and return None if it is unwritable."""
    try:
        directory = get_cache_directory() / "kernels"
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except (OSError, RuntimeError) as error:  # RuntimeError: the user has no home directory
        log.warning(
            "cannot cache compiled kernels (%s), so each process compiles them again. "
            "Set XDG_CACHE_HOME to a writable directory.",
            error,
        )
        return None
    return directory


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` as an entry point that Python can call, and cache the machine code on disk."""
    cache_directory = _find_kernel_cache_directory()
    if cache_directory is None:
        return numba.njit(_nrt=True, **_COMMON_JIT_OPTIONS)(function)
    # Numba invalidates its cache only when the kernel's own file changes, so the cache directory is keyed
    # by the hash of that file's transitive imports. Bounds-checked builds need a separate directory too.
    cache_key = hash_source_closure(function.__code__.co_filename)
    if numba.config.BOUNDSCHECK:
        cache_key += "-checked"
    previous_cache_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(cache_directory / cache_key)
    try:
        return numba.njit(cache=True, _nrt=True, **_COMMON_JIT_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous_cache_directory


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for inlining into kernels. It has no reference counting and cannot allocate."""
    return numba.njit(_nrt=False, forceinline=True, no_cpython_wrapper=True, **_COMMON_JIT_OPTIONS)(function)


def jit_allocating[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` for calls from kernels only. It may allocate arrays and append to lists."""
    return numba.njit(_nrt=True, no_cpython_wrapper=True, **_COMMON_JIT_OPTIONS)(function)
