"""Reading directories of audio files with .txt or .lab transcripts."""

import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.loader import load_dataset
from tests.corpus.helpers import TONE, summarize_utterances


def test_data_import_uses_subdirectories_as_speakers(clips_directory, run_hybrid, tmp_path):
    run_hybrid("data", "import", clips_directory, tmp_path / "output")
    utterances = read_data_dir(tmp_path / "output")
    assert summarize_utterances(utterances) == [("a_1", "ann", "one two"), ("b", "bob", "three four")]


def test_load_dataset_rejects_audio_without_transcript(clips_directory):
    soundfile.write(clips_directory / "ann/b.wav", TONE, 16000)
    with pytest.raises(HybridError, match=r"b\.wav: it has no transcript"):
        load_dataset(clips_directory)


def test_load_dataset_rejects_transcript_without_audio(clips_directory):
    (clips_directory / "ann/c.txt").write_text("five")
    with pytest.raises(HybridError, match=r"c\.txt: it has no audio"):
        load_dataset(clips_directory)


def test_load_dataset_uses_relative_paths_as_ids_if_stems_collide(clips_directory):
    soundfile.write(clips_directory / "ann/b.wav", TONE, 16000)
    (clips_directory / "ann/b.txt").write_text("five")
    assert [utterance.id for utterance in load_dataset(clips_directory)] == ["ann-a_1", "ann-b", "bob-b"]


def test_load_dataset_follows_symlinks_and_ignores_readme(clips_directory, tmp_path):
    (clips_directory / "bob").rename(tmp_path / "link_target")
    (clips_directory / "bob").symlink_to(tmp_path / "link_target")
    (clips_directory / "README.txt").write_text("About these clips")
    assert len(load_dataset(clips_directory)) == 2


def test_data_check_reports_train_overlap_and_oov_words(clips_directory, tmp_path, run_hybrid, caplog):
    lexicon_path = tmp_path / "lexicon"
    lexicon_path.write_text("ONE a\nTWO b\n")
    with pytest.raises(HybridError, match=r"50.0% of the words .* OOVs are: THREE FOUR"):
        run_hybrid("data", "check", clips_directory, "--apart-from", clips_directory, "--words", lexicon_path)
    assert "2 of its recordings" in caplog.text
    assert "2 of its speakers, such as ann" in caplog.text
