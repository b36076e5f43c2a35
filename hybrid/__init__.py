"""A Kaldi-style hybrid DNN-HMM speech toolkit."""

from typing import TYPE_CHECKING, Any

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.core.errors import HybridError
    from hybrid.recognizer.recognizer import Recognizer

__all__ = ["HybridError", "Recognizer"]
__version__: str

_import_export = make_lazy_getattr(
    __name__, {"hybrid.core.errors": ["HybridError"], "hybrid.recognizer.recognizer": ["Recognizer"]}
)


def __getattr__(name: str) -> Any:
    """Load an export or `__version__` on first access, so that commands that use neither start quickly."""
    if name == "__version__":
        from importlib import metadata

        return metadata.version(__name__)
    return _import_export(name)
