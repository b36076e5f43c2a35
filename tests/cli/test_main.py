"""The `hybrid` entry point: help, version, start-up cost and error messages."""

import re
import subprocess
import sys
import tomllib

import pytest
import soundfile

from hybrid.cli.command_table import COMMAND_GROUPS, COMMANDS, INTERNAL_COMMANDS, PUBLIC_COMMANDS
from hybrid.core.errors import HybridError
from tests.conftest import ROOT


def list_imported_modules(command_line, working_directory):
    """Run `hybrid` with `command_line` in a subprocess, and return the names of the modules it imported."""
    command = [sys.executable, "-X", "importtime", "-m", "hybrid", *command_line.split()]
    process = subprocess.run(command, cwd=working_directory, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_help_prints_usage(run_hybrid, command_name, capsys):
    with pytest.raises(SystemExit):
        run_hybrid(*command_name.split(), "--help")
    assert f"usage: hybrid {command_name}" in capsys.readouterr().out


def test_help_lists_each_public_command_once_under_its_heading(run_hybrid, capsys):
    run_hybrid("--help")
    _usage, *sections = capsys.readouterr().out.split("\n\n")
    names_by_heading = {}
    for section in sections:
        heading, *lines = section.splitlines()
        names_by_heading[heading] = [line.strip().partition("  ")[0] for line in lines]
    assert names_by_heading == {f"{heading}:": list(group) for heading, group in COMMAND_GROUPS.items()}
    assert sum(map(len, names_by_heading.values())) == len(PUBLIC_COMMANDS)


def test_help_hides_internal_commands(run_hybrid, capsys):
    run_hybrid("--help")
    help_text = capsys.readouterr().out
    assert "recipe start" in INTERNAL_COMMANDS
    assert not [name for name in INTERNAL_COMMANDS if name in help_text]


def test_help_uses_standard_terms_and_fits_80_columns(run_hybrid, capsys):
    run_hybrid("--help")
    help_text = capsys.readouterr().out
    assert not [term for term in ("VTLP", "RIR", "biasing", "pseudo-label") if term not in help_text]
    assert max(map(len, help_text.splitlines())) <= 80


def test_version_flag_prints_package_version(run_hybrid, capsys):
    run_hybrid("--version")
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert capsys.readouterr().out == f"hybrid {version}\n"


def test_command_modules_do_not_import_torch():
    script = """
import sys
from hybrid.cli.command_table import COMMANDS
functions = [command.function for command in COMMANDS.values()]
sys.exit("torch" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("command_line", ["--help", "--version", "score text text", "data check ."])
def test_lightweight_commands_import_no_slow_package(command_line, tmp_path):
    soundfile.write(tmp_path / "a.wav", [0.0] * 8000, 8000)
    (tmp_path / "wav.scp").write_text("a a.wav\n")
    (tmp_path / "text").write_text("a hello\n")
    imported_modules = list_imported_modules(command_line, tmp_path)
    assert "hybrid.cli.main" in imported_modules
    assert not imported_modules & {"numba", "torch", "scipy", "lhotse"}


def test_help_imports_no_command_module_or_numpy(tmp_path):
    imported_modules = list_imported_modules("--help", tmp_path)
    assert not imported_modules & {"numpy", "importlib.metadata", "hybrid.steps", "hybrid.cli.commands"}


@pytest.mark.parametrize(
    ("command_line", "expected_suggestion"),
    [
        ("decod", "decode"),
        ("data chek .", "check"),
        ("decode a b c --bem 3", "--beam"),
        ("decode a b c --baem=3", "--beam"),
        ("decode a b c --latice-beam 3", "--lattice-beam"),
        ("decode a b c --lattice_beam 3", "--lattice-beam"),
        ("decode a b c --phrases list.txt", None),
        ("decode a b c --data-directory d", None),  # the name of a positional parameter
        ("decode a b c beam", None),
        ("recognize", None),
        ("recipe-start", None),
    ],
)
def test_suggestion_appears_only_for_near_miss(run_hybrid, command_line, expected_suggestion):
    with pytest.raises(HybridError) as error_info:
        run_hybrid(*command_line.split())
    suggestions = re.findall(r"Did you mean (.*?)\?", str(error_info.value))
    assert suggestions == ([expected_suggestion] if expected_suggestion else [])


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("g2p", "needs one of these subcommands: train, apply"),
        ("decode a b c --beam wide", "--beam is 'wide'. Use a number"),
        ("decode a b c --beam nan", "--beam is 'nan'"),
        ("decode a b c --nj 0", "--nj: '0' is not a positive integer"),
        ("train-dnn a b c d --dropout 1", "below 1"),
        ("train-mono a b c --cmvn none", "speaker, utterance"),
        ("train-sat 0 auto a b c d", "LEAF_COUNT: '0' is not a positive integer or auto"),
    ],
)
def test_invalid_argument_error_states_valid_values(run_hybrid, command_line, expected_message):
    with pytest.raises(HybridError, match=expected_message):
        run_hybrid(*command_line.split())


def test_run_script_prints_nothing_at_exit_after_importing_optimizer():
    script = """
import torch
from hybrid.cli.main import run_script
run_script(lambda: torch.optim.AdamW([torch.zeros(1)]))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
