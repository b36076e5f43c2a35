"""The devices that tests are parametrized over."""

import pytest
import torch

from hybrid.execution.torch_device import TorchDevice

CPU = TorchDevice(torch.device("cpu"), bf16=False)
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")),
]
