"""An acoustic model that runs on ONNX Runtime. Importing this module does not import torch."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import FileError, HybridError, require_extra
from hybrid.core.serialization import load_header, save_header
from hybrid.features.chunking import ReceptiveField
from hybrid.search.acoustic_model import AcousticModel

ONNX_FILE = "network.onnx"
ONNX_HEADER_FILE = "onnx.json"
ONNX_INPUT_NAME = "frames"
ONNX_OUTPUT_NAME = "scores"
_EXECUTION_PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}


class OnnxAcousticModel(AcousticModel):
    """An exported network with its ONNX Runtime inference session.

    Args:
        model_bytes: The serialized ONNX model.
        header: Has the keys `geometry` (the fields of `ReceptiveField`), `pdfs` and `parameters` (counts).
        device: `auto`, or `cpu`, `cuda` or `tensorrt` with an optional `:index`.
    """

    def __init__(self, model_bytes: bytes, header: dict[str, Any], device: str = "cpu") -> None:
        self.model_bytes = model_bytes
        self.header = header
        self._receptive_field = ReceptiveField(**header["geometry"])
        self._session = _create_inference_session(model_bytes, device)

    @property
    def pdf_count(self) -> int:
        return self.header["pdfs"]

    @property
    def parameter_count(self) -> int:
        return self.header["parameters"]

    @property
    def geometry(self) -> ReceptiveField:
        return self._receptive_field

    def score_batch(self, features: np.ndarray) -> np.ndarray:
        """Map `features` (batch, time, feature_dim) to log-likelihoods (batch, output_frames, pdf_count)."""
        return self._session.run([ONNX_OUTPUT_NAME], {ONNX_INPUT_NAME: features})[0]

    def save(self, directory: Path) -> None:
        """Write onnx.json and network.onnx to `directory`."""
        save_header(directory / ONNX_HEADER_FILE, **self.header)
        (directory / ONNX_FILE).write_bytes(self.model_bytes)

    @classmethod
    def load(cls, directory: Path, device: str) -> Self:
        """Load the model that `save` wrote to `directory` onto `device`."""
        with require_extra("onnx"):
            from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf
        model_file = directory / ONNX_FILE
        try:
            return cls(model_file.read_bytes(), load_header(directory / ONNX_HEADER_FILE), device)
        except (Fail, InvalidArgument, InvalidProtobuf) as error:
            message = f"cannot run this ONNX model ({error}). Export it again."
            raise FileError(model_file, None, message) from None


def _create_inference_session(model_bytes: bytes, device: str) -> Any:
    import onnxruntime

    available_providers = onnxruntime.get_available_providers()
    device_types = [
        name for name, provider in _EXECUTION_PROVIDERS.items() if provider in available_providers
    ]
    if device == "auto":
        device_type = "cuda" if "cuda" in device_types else "cpu"
        device_index = ""
    else:
        device_type, _, device_index = device.partition(":")
    if device_type not in device_types or (device_index and not device_index.isdecimal()):
        raise HybridError(
            f"{format_option_name('device')} is '{device}'. "
            f"This machine's ONNX Runtime supports: {', '.join(device_types)}."
        )

    session_options = onnxruntime.SessionOptions()
    session_options.intra_op_num_threads = 1  # decoding runs one thread per utterance
    # Without VNNI, the fastest INT8 matrix products on x86 overflow.
    session_options.add_session_config_entry("session.x64quantprecision", "1")
    provider = _EXECUTION_PROVIDERS[device_type]
    provider_options = {"device_id": int(device_index)} if device_index else {}
    session = onnxruntime.InferenceSession(model_bytes, session_options, [(provider, provider_options)])
    if device != "auto" and provider not in session.get_providers():  # ONNX Runtime fell back to the CPU
        raise HybridError(
            f"ONNX Runtime could not start {provider}. "
            f"Check its libraries, or set {format_option_name('device')} to cpu."
        )
    return session
