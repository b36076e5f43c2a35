"""Selecting the torch device, the numeric precision and the CPU thread count."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Self

import torch

from hybrid.core.command_mode import format_option_name, is_command_mode
from hybrid.core.errors import HybridError
from hybrid.execution.device_options import DeviceOptions, get_local_rank
from hybrid.execution.parallel_map import get_core_count

_MAX_THREADS = 8


@dataclass(frozen=True)
class TorchDevice:
    """A torch device, and whether `autocast` uses bfloat16 on it."""

    device: torch.device
    bf16: bool

    @classmethod
    def from_options(cls, options: DeviceOptions) -> Self:
        """Resolve `options` for this rank. Raise HybridError if the requested device is unavailable."""
        available_names = list_device_names()
        name = options.local_device_name
        if name == "auto":
            name = "cuda" if "cuda" in available_names else "cpu"
        if name == "cuda" and get_local_rank() != 0:
            name = f"cuda:{get_local_rank()}"
        if name not in available_names:
            message = f"{format_option_name('device')} is '{name}'."
            raise HybridError(f"{message} This machine's torch offers: {', '.join(available_names)}.")
        device = torch.device(name)
        use_bf16 = _has_bf16(device) if options.precision == "auto" else options.precision == "bf16"
        return cls(device, use_bf16)

    def autocast(self) -> AbstractContextManager:
        """Return a `torch.autocast` context for bfloat16, which is disabled unless `bf16` is set."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def list_device_names() -> list[str]:
    """Return the names of the available torch devices: `cpu` and, with GPUs, `cuda` and each `cuda:N`."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpu_count == 0:
        return ["cpu"]
    return ["cpu", "cuda", *(f"cuda:{index}" for index in range(gpu_count))]


def configure_torch_threads() -> None:
    """Set torch's thread count to `OMP_NUM_THREADS`, or else to the cores per local rank, up to 8.

    torch's summation order depends on the thread count. `--nj` must not change results, so it is ignored.
    """
    requested_threads = os.environ.get("OMP_NUM_THREADS", "")
    default_threads = min(get_core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), _MAX_THREADS)
    thread_count = int(requested_threads) if requested_threads.isdecimal() else default_threads
    torch.set_num_threads(max(thread_count, 1))


def limit_torch_threads_for_decoding() -> None:
    """In a command, limit torch to one thread, because decoding runs one utterance on each core.

    In a library call this does nothing: the thread count is process-wide, and belongs to the caller.
    """
    if is_command_mode():
        torch.set_num_threads(1)


def _has_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.cpu._is_avx512_bf16_supported()
