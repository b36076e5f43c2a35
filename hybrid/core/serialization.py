"""Serialization as versioned JSON headers with safetensors or .npy arrays. Loading executes no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hybrid.core.atomic_write import write_json
from hybrid.core.errors import FileError

FORMAT_VERSION = 1


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Raise FileError if the block finds `path` missing or cannot parse it."""
    try:
        yield
    except FileNotFoundError:
        raise FileError(path, None, "no such file. Check the path, or run the step that writes it.") from None
    except (ValueError, EOFError, safetensors.SafetensorError) as error:
        raise FileError(path, None, f"the file is damaged ({error}). Copy or generate it again.") from None


def save_header(path: Path, **fields: Any) -> None:
    """Write `fields` and the format version to the JSON file `path`."""
    write_json(path, {"format_version": FORMAT_VERSION, **fields})


def load_header(path: Path) -> dict[str, Any]:
    """Return the fields that `save_header` wrote to `path`. Raise FileError for another format version."""
    with _translate_read_errors(path):
        fields = json.loads(path.read_bytes())
    version = fields.pop("format_version", None) if isinstance(fields, dict) else None
    if version != FORMAT_VERSION:
        message = f"its format version is {version}, and this release reads {FORMAT_VERSION}. Upgrade hybrid."
        raise FileError(path, None, message)
    return fields


def save_tensors(path: Path, tensors: Mapping[str, np.ndarray]) -> None:
    """Write the named arrays `tensors` to the safetensors file `path`."""
    contiguous_tensors = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    path.write_bytes(safetensors.numpy.save(contiguous_tensors))


def load_tensors(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays of the safetensors file `path`, by name."""
    with _translate_read_errors(path):
        return safetensors.numpy.load_file(path)


def memory_map_array(path: Path) -> np.ndarray:
    """Memory-map the .npy file `path`.

    The mapping is copy-on-write, because Numba would compile each kernel again for read-only arrays.
    """
    with _translate_read_errors(path):
        return np.asarray(np.load(path, mmap_mode="c"))
