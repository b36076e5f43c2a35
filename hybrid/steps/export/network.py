"""Commands that export an acoustic network to ONNX or to a torch.export program."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import require_extra
from hybrid.core.serialization import save_header
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_cache import run_step
from hybrid.model.model_directory import list_component_directories, load_torch_model, save_derived_model
from hybrid.steps.train.derived_model import OutputModelArgument, SourceModelArgument

_CPU = DeviceOptions("cpu")


def export_onnx(model_directory: SourceModelArgument, output_directory: OutputModelArgument) -> None:
    """Copy the model in `model_directory` to `output_directory` with its network converted to ONNX."""

    def write_outputs(staging_directory: Path) -> None:
        from hybrid.nnet.export.torch_onnx import export_to_onnx

        model, acoustic_model = load_torch_model(model_directory, _CPU)
        with require_extra("onnx"):
            onnx_model = replace(model, acoustic_model=export_to_onnx(acoustic_model))
            save_derived_model(onnx_model, model_directory, staging_directory)

    inputs = {"model": list_component_directories(model_directory)}
    run_step("export_onnx", output_directory, write_outputs, inputs, standalone=True)


def export_torch(
    model_directory: Annotated[Path, "a model directory with a network"],
    output_directory: Annotated[Path, "receives network.pt2 and network.pt2.json"],
) -> None:
    """Write the network of `model_directory` to `output_directory` as a torch.export program and header."""

    def write_outputs(staging_directory: Path) -> None:
        from hybrid.nnet.export.torch_onnx import make_export_header, save_exported_program

        _, acoustic_model = load_torch_model(model_directory, _CPU)
        save_exported_program(acoustic_model, staging_directory / "network.pt2")
        save_header(staging_directory / "network.pt2.json", **make_export_header(acoustic_model))

    run_step("export_torch", output_directory, write_outputs, {"model": model_directory}, standalone=True)
