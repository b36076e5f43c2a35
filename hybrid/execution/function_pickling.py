"""Pickling functions, with their closures, into a directory that other processes or hosts can read."""

import hashlib
import io
import pickle
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np

from hybrid.core.atomic_write import write_atomically
from hybrid.core.serialization import memory_map_array

_MIN_MAPPED_ARRAY_BYTES = 1 << 20


class _ArrayPickler(cloudpickle.Pickler):
    """A pickler that stores arrays of at least `_MIN_MAPPED_ARRAY_BYTES` as .npy files in `directory`.

    The files are content-addressed, so each array is written once, and the processes that unpickle it share
    one memory mapping.
    """

    def __init__(self, file: io.BytesIO, directory: Path) -> None:
        super().__init__(file)
        self._directory = directory

    def reducer_override(self, value: Any) -> Any:
        """Reduce a C-contiguous array `value` of at least `_MIN_MAPPED_ARRAY_BYTES` to a memory mapping."""
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__:
            # cloudpickle would evaluate the annotations, which may use names imported under TYPE_CHECKING.
            value.__annotations__ = {}
        is_large_array = type(value) is np.ndarray and value.nbytes >= _MIN_MAPPED_ARRAY_BYTES
        if not is_large_array or not value.flags.c_contiguous:
            return super().reducer_override(value)
        content_hash = hashlib.sha256(repr((value.dtype, value.shape)).encode())
        content_hash.update(value.reshape(-1).view(np.uint8).data)
        path = self._directory / f"{content_hash.hexdigest()}.npy"
        if not path.exists():
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                np.save(file, value)
        return memory_map_array, (path,)


def pickle_function(function: Callable, directory: Path) -> Path:
    """Pickle `function` to a content-addressed file in `directory`, and return that file's path."""
    buffer = io.BytesIO()
    _ArrayPickler(buffer, directory).dump(function)
    content = buffer.getvalue()
    path = directory / f"{hashlib.sha256(content).hexdigest()}.function"
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return path


def unpickle_function(path: Path) -> Callable:
    """Load the function that `pickle_function` wrote to `path`. Unpickling executes code from the file."""
    return pickle.loads(path.read_bytes())
