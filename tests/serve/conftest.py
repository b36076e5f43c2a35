"""Running servers and an audio file for the server tests."""

import pytest
import soundfile

from tests.serve.helpers import ADMIN_TOKEN, ALLOWED_ORIGIN, TOKEN, start_server, synthesize_pcm
from tests.synthetic import SAMPLE_RATE


@pytest.fixture(scope="module")
def model_directory(recipe):
    return recipe.work / "exp/dnn_lfmmi"


@pytest.fixture(scope="module")
def server(model_directory):
    """A server with the default limits and no tokens."""
    with start_server(model_directory) as client:
        yield client


@pytest.fixture(scope="module")
def restricted_server(model_directory):
    """A server with `TOKEN`, `ADMIN_TOKEN`, `ALLOWED_ORIGIN`, and limits such as 2 streams and 5 s audio."""
    flags = ["--max-streams", "2", "--max-upload-mb", "0.2", "--max-audio-s", "5"]
    flags += [
        "--max-message-mb",
        "0.1",
        "--idle-s",
        "3",
        "--max-phrases",
        "3",
        "--allow-origin",
        ALLOWED_ORIGIN,
    ]
    with start_server(model_directory, *flags, token=TOKEN, admin_token=ADMIN_TOKEN) as client:
        yield client


@pytest.fixture
def audio_path(tmp_path):
    """A WAV file of `REFERENCE`."""
    path = tmp_path / "utterance.wav"
    soundfile.write(path, synthesize_pcm(), SAMPLE_RATE)
    return path
