"""Encoder plugins, named as `module:Class`. Importing this module does not import torch."""

import importlib
import inspect
import os
from pathlib import Path

from hybrid.core.errors import HybridError

TRUSTED_ENCODERS_VARIABLE = "HYBRID_ENCODERS"


def import_encoder(name: str) -> type:
    """Import and return the encoder class `name`, given as `module:Class`.

    Model files must not determine which code runs, so `$HYBRID_ENCODERS` has to list `name`.
    """
    if name not in os.environ.get(TRUSTED_ENCODERS_VARIABLE, "").split():
        raise HybridError(
            f"the encoder '{name}' is an untrusted plugin. "
            f"If you trust it, add it to ${TRUSTED_ENCODERS_VARIABLE}."
        )
    module_name, _, class_name = name.partition(":")
    try:
        return getattr(importlib.import_module(module_name), class_name)
    except (ImportError, AttributeError) as error:
        raise HybridError(f"cannot import the encoder '{name}' ({error}). Check $PYTHONPATH.") from None


def find_encoder_source_file(name: str) -> Path | None:
    """Return the file that defines the encoder plugin `name`, or None for a built-in encoder."""
    return Path(inspect.getfile(import_encoder(name))) if ":" in name else None
