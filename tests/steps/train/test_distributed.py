"""Tests of training commands on several ranks."""

import subprocess
import sys

import pytest

from hybrid.core.errors import HybridError
from hybrid.nnet.train.trainer import Trainer
from tests.steps.recipe_outputs import read_error_count

TWO_RANKS_LOG_MESSAGE = "2 x TorchDevice"

FAILING_WORKER_PROGRAM = """
from hybrid.cli.main import main
from hybrid.execution import distributed_launch

distributed_launch._WORKER_SCRIPT = "raise SystemExit(9)"
distributed_launch._SHUTDOWN_TIMEOUT_S = 0
main()
"""


def make_training_command(recipe, output_directory):
    """Return the arguments with which the recipe trains `dnn_lfmmi`, but for `output_directory`."""
    input_directories = [
        recipe.work / name for name in ("data/train", "data/lang", "exp/tri3_ali", "exp/dnn")
    ]
    flags = ["--dev", recipe.work / "data/dev", "--config", recipe.directory / "quick.toml"]
    return ["train-sequence", *input_directories, output_directory, *flags]


def test_training_resumes_with_different_world_size(recipe, run_hybrid, tmp_path, monkeypatch):
    model_directory = tmp_path / "model"
    save_checkpoint = Trainer._save_checkpoint

    def save_checkpoint_and_interrupt(trainer, path):
        save_checkpoint(trainer, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_save_checkpoint", save_checkpoint_and_interrupt)
        run_hybrid(*make_training_command(recipe, model_directory))
    run_hybrid(*make_training_command(recipe, model_directory), "--device", "cpu,cpu")
    log_text = (model_directory / "log/train_sequence.log").read_text()
    assert TWO_RANKS_LOG_MESSAGE in log_text
    assert "starting after epoch 1" in log_text
    assert log_text.count("epoch 1 of 6") == 1
    assert log_text.count("epoch 6 of 6") == 1

    baseline = recipe.work / "exp/dnn_lfmmi"
    flags = ("--graph", baseline / "graph", "--weights-from", baseline / "decode_dev", "--device", "cpu,cpu")
    run_hybrid("decode", model_directory, recipe.work / "data/test", tmp_path / "decode", *flags)
    assert read_error_count(tmp_path / "decode") <= read_error_count(baseline / "decode_test") + 2


def test_adapt_runs_on_two_ranks(recipe, run_hybrid, tmp_path):
    baseline = recipe.work / "exp/dnn_lfmmi"
    test_directory = recipe.work / "data/test"
    run_hybrid("adapt", baseline, test_directory, tmp_path / "model", "--epochs", 1, "--device", "cpu,cpu")
    assert TWO_RANKS_LOG_MESSAGE in (tmp_path / "model/log/adapt.log").read_text()
    run_hybrid("decode", tmp_path / "model", test_directory, tmp_path / "decode")
    assert read_error_count(tmp_path / "decode") <= read_error_count(baseline / "decode_test") + 2


def test_torchrun_ranks_write_one_model(recipe, tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command += ["--nproc-per-node", "2", "-m", "hybrid", *make_training_command(recipe, tmp_path)]
    command += ["--epochs", "1", "--device", "cpu"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    assert process.stderr.count("making") == 1, process.stderr
    assert TWO_RANKS_LOG_MESSAGE in (tmp_path / "log/train_sequence.log").read_text()
    assert (tmp_path / "network.safetensors").exists()


def test_worker_rank_failure_aborts_step(recipe, tmp_path):
    command = [sys.executable, "-c", FAILING_WORKER_PROGRAM, *make_training_command(recipe, tmp_path)]
    process = subprocess.run([*command, "--device", "cpu,cpu"], capture_output=True, text=True, timeout=120)
    assert process.returncode == 1
    assert "another rank has stopped" in process.stderr


def test_missing_device_is_rejected_before_rendezvous(recipe, run_hybrid, tmp_path):
    with pytest.raises(HybridError, match="cuda:99"):
        run_hybrid(*make_training_command(recipe, tmp_path), "--device", "cpu,cuda:99")
