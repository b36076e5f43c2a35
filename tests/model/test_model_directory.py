"""Models that commands derive from another model directory."""

import shutil
import subprocess
import sys

import pytest

from hybrid.corpus.datadir import read_data_dir
from hybrid.model.asr_model import AsrModel
from hybrid.scoring.wer import ErrorRates

PRUNE_FLAGS = "--keep 0.75 --epochs 4 --batch-frames 600 --warp 0.02"
DISTILLATION_FLAGS = (
    "--width 24 --layers 2 --cnn-channels 0 --epochs 10 --batch-frames 600 --warp 0.02 --learning-rate 0.02"
)


def count_word_errors(output, data_directory):
    references = {utterance.id: utterance.words for utterance in read_data_dir(data_directory)}
    hypotheses = {utterance_id: words for utterance_id, *words in map(str.split, output.splitlines())}
    return ErrorRates.from_transcripts(references, hypotheses).to_dict()["errors"]


def count_parameters(model_directory):
    return AsrModel.load(model_directory).acoustic_model.parameter_count


def test_graph_command_preserves_warp_count(recipe, run_hybrid, tmp_path):
    source = shutil.copytree(
        recipe.work / "exp/dnn_lfmmi", tmp_path / "old", ignore=shutil.ignore_patterns(".step.json")
    )
    AsrModel.load(source).with_warps(3).save(source)
    run_hybrid("graph", source, tmp_path / "new")
    assert AsrModel.load(tmp_path / "new").acoustic_model.warp_count == 3


@pytest.mark.parametrize(
    ("command", "flags", "max_parameter_fraction"),
    [
        ("quantize", "", 1),
        ("quantize", "--aware-epochs 1", 1),
        ("prune", PRUNE_FLAGS, 0.8),
        ("distil", DISTILLATION_FLAGS, 0.8),
    ],
    ids=["quantize", "quantization_aware", "prune", "distill"],
)
def test_compressed_model_transcribes_with_few_errors(
    recipe, run_hybrid, tmp_path, capsys, command, flags, max_parameter_fraction
):
    source = recipe.work / "exp/dnn_lfmmi"
    test_data = recipe.work / "data/test"
    run_hybrid(command, source, recipe.work / "data/train", tmp_path, *flags.split())
    run_hybrid("transcribe", tmp_path, test_data)
    assert count_word_errors(capsys.readouterr().out, test_data) <= 4
    assert count_parameters(tmp_path) <= max_parameter_fraction * count_parameters(source)


def test_onnx_model_gives_same_hypotheses_without_torch(recipe, run_hybrid, tmp_path, capsys):
    source = recipe.work / "exp/dnn_lfmmi"
    test_data = recipe.work / "data/test"
    run_hybrid("export", "onnx", source, tmp_path)
    run_hybrid("transcribe", source, test_data)
    script = "import sys; sys.modules['torch'] = None; from hybrid.cli.main import main; main()"
    process = subprocess.run(
        [sys.executable, "-c", script, "transcribe", tmp_path, test_data], capture_output=True, text=True
    )
    assert process.stdout == capsys.readouterr().out, process.stderr
