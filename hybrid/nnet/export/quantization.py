"""Static INT8 quantization: signed per-channel weights, and unsigned per-tensor activations."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime import quantization
from torch.overrides import TorchFunctionMode

from hybrid.nnet.onnx_acoustic_model import ONNX_INPUT_NAME, OnnxAcousticModel

_QUANTIZED_FUNCTIONS = (torch.nn.functional.linear, torch.nn.functional.conv2d)


class FakeQuantizationMode(TorchFunctionMode):
    """A context for quantization-aware training: `linear` and `conv2d` simulate INT8 rounding."""

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if function in _QUANTIZED_FUNCTIONS:
            inputs, weight, *other_args = args
            max_magnitudes = weight.detach().abs().amax(dim=tuple(range(1, weight.ndim)), keepdim=True)
            min_input, max_input = inputs.detach().float().aminmax()
            input_range = max_input.clamp(min=0) - min_input.clamp(max=0)
            args = (
                _fake_quantize(inputs.float(), input_range / 255),
                _fake_quantize(weight, max_magnitudes / 127),
                *other_args,
            )
        return function(*args, **(kwargs or {}))


def _fake_quantize(values: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
    """Round `values` to multiples of `scale`, with a straight-through gradient."""
    scale = scale.clamp(min=1e-12)
    return values + ((values / scale).round() * scale - values).detach()


class _CalibrationReader(quantization.CalibrationDataReader):
    """ONNX Runtime's calibration interface over `chunks` of shape (time, feature_dim)."""

    def __init__(self, chunks: Iterable[np.ndarray]) -> None:
        self._chunks = iter(chunks)

    def get_next(self) -> dict[str, np.ndarray] | None:
        frames = next(self._chunks, None)
        return None if frames is None else {ONNX_INPUT_NAME: frames[None]}


def quantize_onnx_model(
    model: OnnxAcousticModel, calibration_chunks: Iterable[np.ndarray]
) -> OnnxAcousticModel:
    """Return `model` with INT8 matrix products and convolutions. Sums and normalization stay in float32.

    The range of each quantized input is the mean of its ranges over `calibration_chunks`, which are features
    of shape (time, feature_dim).
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        float_file = Path(temporary_directory, "float.onnx")
        preprocessed_file = Path(temporary_directory, "preprocessed.onnx")
        quantized_file = Path(temporary_directory, "quantized.onnx")
        float_file.write_bytes(model.model_bytes)
        quantization.quant_pre_process(float_file, preprocessed_file, skip_symbolic_shape=True)
        quantization.quantize_static(
            preprocessed_file,
            quantized_file,
            _CalibrationReader(calibration_chunks),
            op_types_to_quantize=["MatMul", "Conv"],
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            extra_options={
                "CalibMovingAverage": True,
                "MatMulConstBOnly": True,
                "OpTypesToExcludeOutputQuantization": ["MatMul"],
            },
        )
        return OnnxAcousticModel(quantized_file.read_bytes(), model.header)
