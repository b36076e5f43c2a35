"""Selection of the search engine: the built-in beam search or k2."""

from contextlib import AbstractContextManager, nullcontext

from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import has_cluster
from hybrid.search.k2_engine import EngineOptions, K2Engine


def open_engine(options: EngineOptions, device: DeviceOptions) -> AbstractContextManager[K2Engine | None]:
    """Return a context manager that yields a k2 engine on `device`, or None for the built-in search."""
    if options.engine != "k2":
        return nullcontext()
    if has_cluster():
        raise HybridError("the k2 engine runs on one machine only. Omit --cmd or --engine k2.")
    return K2Engine(options.k2_python, device.local_device_name)
