"""Assembling a model directory from its components, and deriving one model directory from another."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from hybrid.core.errors import FileError
from hybrid.execution.device_options import DeviceOptions
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.model.asr_model import BIG_LM_DIRECTORY, AsrModel

if TYPE_CHECKING:
    from hybrid.nnet.acoustic_model import TorchAcousticModel

_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".npy", ".txt", ".onnx")


def copy_model_files(source_directory: Path, output_directory: Path, pattern: str = "*") -> None:
    """Copy the model files that match the glob `pattern`, skipping hidden files and subdirectories."""
    output_directory.mkdir(exist_ok=True)
    for path in source_directory.glob(pattern):
        if path.suffix in _MODEL_FILE_SUFFIXES and not path.name.startswith("."):
            shutil.copyfile(path, output_directory / path.name)


def list_component_directories(model_directory: Path) -> list[Path]:
    """Return `model_directory`, its graph directory and, if it has one, its rescoring LM directory."""
    if not (model_directory / GRAPH_DIRECTORY / "graph.json").exists():
        raise FileError(
            model_directory,
            None,
            f"{GRAPH_DIRECTORY}/graph.json is missing. Specify a model with a graph, such as work/model.",
        )
    directories = (model_directory, model_directory / GRAPH_DIRECTORY, model_directory / BIG_LM_DIRECTORY)
    return [directory for directory in directories if directory.exists()]


def get_torch_acoustic_model(model: AsrModel, model_directory: Path) -> TorchAcousticModel:
    """Return the PyTorch acoustic model of `model`, or raise a `FileError` that names `model_directory`."""
    from hybrid.nnet.acoustic_model import TorchAcousticModel

    if not isinstance(model.acoustic_model, TorchAcousticModel):
        raise FileError(
            model_directory, None, "the acoustic model is a GMM or an ONNX export. Specify a PyTorch model."
        )
    return model.acoustic_model


def load_torch_model(model_directory: Path, device: DeviceOptions) -> tuple[AsrModel, TorchAcousticModel]:
    """Load the model in `model_directory` on `device`, and return it with its PyTorch acoustic model."""
    model = AsrModel.load(model_directory, device)
    return model, get_torch_acoustic_model(model, model_directory)


def save_derived_model(model: AsrModel, source_directory: Path, output_directory: Path) -> None:
    """Save `model` to `output_directory` with the graph, LMs and G2P model of `source_directory`."""
    model.save(output_directory)
    copy_model_files(source_directory, output_directory, "g2p.*")
    for component_directory in list_component_directories(source_directory)[1:]:
        copy_model_files(component_directory, output_directory / component_directory.name)
