"""Export of an acoustic model to ONNX and to a `torch.export` program.

Both map features (batch, time, feature_dim) to log-likelihoods (batch, output_frames, pdf_count).
"""

import copy
import io
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

from hybrid.core.errors import HybridError
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.onnx_acoustic_model import ONNX_INPUT_NAME, ONNX_OUTPUT_NAME, OnnxAcousticModel

_OPSET_VERSION = 18
_RELATIVE_TOLERANCE = 0.02  # as a fraction of the scores' standard deviation
# These axis names are stored in the ONNX file: `pieces` is the batch, and `rows` are the output frames.
_DYNAMIC_AXES = {ONNX_INPUT_NAME: {0: "pieces", 1: "frames"}, ONNX_OUTPUT_NAME: {0: "pieces", 1: "rows"}}


def _make_example_input(model: TorchAcousticModel, batch_size: int, encoder_frame_count: int) -> np.ndarray:
    network = model.network
    frame_count = encoder_frame_count * network.stride + 2 * network.context
    feature_dim = network.dimensions.bins + network.dimensions.pitch
    return np.random.default_rng(0).standard_normal((batch_size, frame_count, feature_dim), np.float32)


def make_export_header(model: TorchAcousticModel) -> dict:
    """Return the JSON header of an exported `model`: its receptive field, pdf count and parameter count."""
    return {
        "geometry": model.geometry._asdict(),
        "pdfs": model.pdf_count,
        "parameters": sum(parameter.numel() for parameter in model.network.parameters()),
    }


def export_to_onnx(model: TorchAcousticModel) -> OnnxAcousticModel:
    """Export `model` to ONNX, and verify its scores on an input of another shape.

    The export uses tracing, because torch's dynamo exporter fixes the input length of recurrent encoders.

    Raises:
        HybridError: If the exported model's scores differ from those of `model`.
    """
    model_buffer = io.BytesIO()
    module = copy.deepcopy(model.log_likelihood_module).cpu()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (torch.from_numpy(_make_example_input(model, batch_size=2, encoder_frame_count=40)),),
            model_buffer,  # type: ignore[arg-type]
            input_names=[ONNX_INPUT_NAME],
            output_names=[ONNX_OUTPUT_NAME],
            dynamic_axes=_DYNAMIC_AXES,
            opset_version=_OPSET_VERSION,
            dynamo=False,
        )
    onnx_model = OnnxAcousticModel(model_buffer.getvalue(), make_export_header(model))
    test_input = _make_example_input(model, batch_size=3, encoder_frame_count=57)
    actual_scores = onnx_model.score_batch(test_input)
    expected_scores = model.score_batch(test_input)
    tolerance = _RELATIVE_TOLERANCE * expected_scores.std()
    has_same_shape = actual_scores.shape == expected_scores.shape
    if not (has_same_shape and np.abs(actual_scores - expected_scores).max() <= tolerance):
        raise HybridError(
            f"the ONNX model's scores differ from PyTorch's. The encoder '{model.network.options.encoder}' "
            "must have no control flow that depends on its input."
        )
    return onnx_model


def save_exported_program(model: TorchAcousticModel, program_file: Path) -> None:
    """Write `model` to `program_file` as a `torch.export` program with dynamic batch and time axes."""
    example_inputs = (torch.from_numpy(_make_example_input(model, batch_size=2, encoder_frame_count=40)),)
    dynamic_shapes = ({0: torch.export.Dim.AUTO, 1: torch.export.Dim.AUTO},)
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if any(isinstance(module, torch.nn.RNNBase) for module in model.network.modules()):
            from torch.export import _patches  # a private API, so only recurrent networks depend on it

            # Without these, the recurrence would be unrolled to the length of the example input.
            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        program = torch.export.export(
            model.log_likelihood_module, example_inputs, dynamic_shapes=dynamic_shapes
        )
    torch.export.save(program, program_file)
