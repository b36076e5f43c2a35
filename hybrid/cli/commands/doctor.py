"""`hybrid doctor`: diagnostics of the installed packages, the devices and the batch systems."""

import importlib
import os
import platform
import shutil
from collections.abc import Iterator
from importlib import metadata

from hybrid.core.atomic_write import get_cache_directory
from hybrid.core.errors import HybridError, format_install_command
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import JOB_QUEUES, get_core_count

_REQUIRED_MODULES = ("numpy", "numba", "torch", "lhotse", "kaldifst", "soundfile", "av")
_EXTRA_MODULES = {
    "cluster": ("distributed", "dask_jobqueue", "cryptography"),
    "hf": ("transformers",),
    "onnx": ("onnx", "onnxruntime"),
    "serve": ("fastapi", "uvicorn", "websockets", "prometheus_client", "python_multipart"),
}


def print_diagnostics() -> None:
    """Print versions, devices and extras. Raise `HybridError` if a required package fails to import."""
    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    required_status, has_required_modules = _check_imports(_REQUIRED_MODULES)
    report = {
        "hybrid": f"{metadata.version('hybrid')}, on Python {platform.python_version()}",
        "machine": f"{platform.system()} {platform.machine()}, {get_core_count()} cores, {memory_gb:.0f} GB",
        "packages": required_status,
    }
    if has_required_modules:
        report.update(_describe_devices())
    for extra, modules in _EXTRA_MODULES.items():
        status, is_available = _check_imports(modules)
        if is_available:
            report[f"extra {extra}"] = f"works: {status}"
        else:
            report[f"extra {extra}"] = f"{status}. Run: {format_install_command(extra)}"
    queues = [name for name, (_, submit_command) in JOB_QUEUES.items() if shutil.which(submit_command)]
    report["batch systems"] = " or ".join(queues) or "none"
    report["cache"] = str(get_cache_directory())
    for label, description in report.items():
        print(f"{label:15}{description}")
    if not has_required_modules:
        raise HybridError(f"the required package {required_status}. Reinstall hybrid.")


def _check_imports(modules: tuple[str, ...]) -> tuple[str, bool]:
    """Return the versions of `modules` and True, or the first import error and False."""
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:  # a broken installation can raise any exception type
            first_line = str(error).strip().partition("\n")[0]
            return f"{module} fails ({first_line})", False
    return ", ".join(f"{module} {metadata.version(module)}" for module in modules), True


def _describe_devices() -> Iterator[tuple[str, str]]:
    """Yield a label and a description for each torch device, then for the distributed backends."""
    import torch

    from hybrid.execution.torch_device import TorchDevice, list_device_names

    for name in list_device_names():
        device = TorchDevice.from_options(DeviceOptions(name))
        precision = "bf16 in hardware" if device.bf16 else "no bf16, so training uses fp32"
        if name == "cpu":
            yield name, f"{torch.backends.cpu.get_cpu_capability()}, {precision}"
        elif name != "cuda":
            properties = torch.cuda.get_device_properties(name)
            yield name, f"{properties.name}, {properties.total_memory / 2**30:.0f} GB, {precision}"
    if not torch.cuda.is_available():
        yield "cuda", "no GPU is visible" if torch.version.cuda else "torch was built without CUDA"
    backends = [name for name in ("gloo", "nccl") if torch.distributed.is_backend_available(name)]
    yield "distributed", ", ".join(backends)
