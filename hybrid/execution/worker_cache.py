"""Memoization that is valid for one step. A Dask worker outlives a step, so it must clear these caches."""

import functools
from collections.abc import Callable
from typing import Any

_CACHE_SIZE = 4

_cached_functions: list[Any] = []


def cache_per_step[Function: Callable[..., Any]](function: Function) -> Function:
    """Memoize `function` in an LRU cache of `_CACHE_SIZE` entries that `clear_step_caches` empties."""
    cached_function: Any = functools.lru_cache(maxsize=_CACHE_SIZE)(function)
    _cached_functions.append(cached_function)
    return cached_function


def clear_step_caches() -> None:
    """Empty the cache of every function that is decorated with `cache_per_step`."""
    for cached_function in _cached_functions:
        cached_function.cache_clear()
