"""The device and precision options of neural networks. Importing this module does not import torch."""

import os
from dataclasses import dataclass
from typing import Literal

from hybrid.core.options import define_option


@dataclass(frozen=True)
class DeviceOptions:
    """The requested device, or comma-separated devices, and the numeric precision."""

    device: str = define_option(
        "auto",
        "device for networks: cpu, cuda, cuda:N or, for ONNX, tensorrt; auto is CUDA if available. "
        "A list such as cuda:0,cuda:1 selects data-parallel training",
    )
    precision: Literal["auto", "bf16", "fp32"] = define_option(
        "auto", "auto is fp32 for inference, and bf16 for training if the device supports it"
    )

    @property
    def names(self) -> list[str]:
        """The device names that `device` lists."""
        return [name.strip() for name in self.device.split(",")]

    @property
    def local_device_name(self) -> str:
        """The name of the device that is assigned to this process's local rank."""
        return self.names[get_local_rank() % len(self.names)]


def get_local_rank() -> int:
    """Return this process's rank on its host in distributed training, and 0 otherwise."""
    return int(os.environ.get("LOCAL_RANK", 0))
