"""Fixtures of the recognizer tests, derived from the recipe's models."""

import shutil

import pytest
import soundfile

from hybrid import Recognizer
from hybrid.cli.main import run_command
from hybrid.corpus.datadir import read_data_dir
from tests import synthetic


@pytest.fixture(scope="session")
def recognizer(recipe):
    """A recognizer of the recipe's LF-MMI model."""
    return Recognizer(recipe.work / "exp/dnn_lfmmi")


@pytest.fixture(scope="session")
def recordings(recipe):
    """The int16 samples of each test utterance."""
    utterances = read_data_dir(recipe.work / "data/test")
    return [soundfile.read(utterance.recording.source, dtype="int16")[0] for utterance in utterances]


@pytest.fixture(scope="session")
def load_oov_recognizer(recipe, tmp_path_factory):
    """A function that loads "gmm", "dnn_lfmmi" or "ds2" with a graph in which the word "cab" is OOV."""
    directory = tmp_path_factory.mktemp("oov")
    lexicon_path = directory / "lexicon.txt"
    lexicon_path.write_text(
        "".join(f"{word} {phones}\n" for word, phones in synthetic.LEXICON.items() if word != "cab")
    )
    shutil.copytree(recipe.work / "exp/tri3/si", directory / "gmm")
    shutil.copytree(recipe.work / "exp/tri3/graph", directory / "gmm/graph")
    for source in (directory / "gmm", recipe.work / "exp/dnn_lfmmi", recipe.work / "exp/ds2"):
        output_directory = directory / f"oov_{source.name}"
        run_command(["graph", str(source), str(output_directory), "--lexicon", str(lexicon_path)])
    return lambda model_name: Recognizer(directory / f"oov_{model_name}")
