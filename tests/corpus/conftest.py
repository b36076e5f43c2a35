"""Fixtures of the corpus tests."""

import pytest
import soundfile

from tests.corpus.helpers import TONE


@pytest.fixture
def clips_directory(tmp_path):
    """A directory of two speakers' transcribed audio files, named `clips` as in Common Voice."""
    directory = tmp_path / "clips"
    for audio_name, transcript_suffix, transcript in (
        ("ann/a 1.WAV", ".txt", "One, two."),
        ("bob/b.flac", ".lab", "three\r\nfour"),
    ):
        audio_path = directory / audio_name
        audio_path.parent.mkdir(parents=True)
        soundfile.write(audio_path, TONE, 16000)
        audio_path.with_suffix(transcript_suffix).write_text(transcript)
    (directory / "bob/._b.flac").write_text("macOS AppleDouble metadata")
    return directory
