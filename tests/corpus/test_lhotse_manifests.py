"""Importing lhotse manifests."""

import lhotse
import numpy as np
import pytest
import soundfile

from hybrid.core.errors import FileError
from hybrid.corpus.audio import iterate_audio_files, read_samples
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.loader import load_dataset
from tests.corpus.helpers import TONE


def test_data_import_gives_same_utterance_for_cut_set_and_supervision_set(tmp_path, run_hybrid):
    soundfile.write(tmp_path / "call.wav", np.column_stack([0 * TONE, TONE]), 16000)
    recordings = lhotse.RecordingSet.from_recordings([lhotse.Recording.from_file(tmp_path / "call.wav")])
    segment = lhotse.SupervisionSegment("u", "call", 0.25, 0.5, channel=1, text="hello there", speaker="Mr X")
    supervisions = lhotse.SupervisionSet.from_segments([segment])
    (tmp_path / "manifests").mkdir()
    recordings.to_file(tmp_path / "manifests/recordings.jsonl.gz")
    supervisions.to_file(tmp_path / "manifests/supervisions.jsonl.gz")
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions).truncate(0.8, "end")
    cuts.to_file(tmp_path / "cuts.jsonl")
    for source_name in ("manifests", "cuts.jsonl"):
        run_hybrid("data", "import", tmp_path / source_name, tmp_path / "output")
        (utterance,) = read_data_dir(tmp_path / "output")
        assert (utterance.words, utterance.speaker) == (("hello", "there"), "Mr_X")
        np.testing.assert_allclose(read_samples(utterance, 16000), 32768 * TONE[4000:12000], atol=1)


def make_cut(directory, name):
    """Return a cut of a one-second tone, with a supervision of its middle half."""
    soundfile.write(directory / f"{name}.wav", TONE, 16000)
    cut = lhotse.Recording.from_file(directory / f"{name}.wav").to_cut()
    cut.supervisions = [lhotse.SupervisionSegment(name, name, 0.25, 0.5, text=name)]
    return cut


@pytest.mark.parametrize("layout", ["resampled", "padded", "concatenated", "sharded"])
def test_load_dataset_reads_derived_cuts(tmp_path, layout):
    first_cut = make_cut(tmp_path, "a")
    second_cut = make_cut(tmp_path, "b")
    shards = {
        "resampled": [[first_cut.resample(8000), second_cut.resample(44100)]],
        "padded": [[first_cut.pad(2, direction="left"), second_cut.pad(2)]],
        "concatenated": [[first_cut.append(second_cut)]],
        "sharded": [[first_cut], [second_cut]],
    }
    for index, cuts in enumerate(shards[layout]):
        lhotse.CutSet.from_cuts(cuts).to_file(tmp_path / f"cuts.{index:06d}.jsonl.gz")
    utterances = load_dataset(tmp_path)
    assert [utterance.words for utterance in utterances] == [("a",), ("b",)]
    for utterance in utterances:
        np.testing.assert_allclose(read_samples(utterance, 16000), 32768 * TONE[4000:12000], atol=1)


def test_load_dataset_rejects_cuts_whose_audio_is_altered(tmp_path):
    cut = make_cut(tmp_path, "a")
    for altered_cut, expected_message in (
        (cut.perturb_speed(1.1), "transform Speed"),
        (cut.mix(cut), "overlapping"),
    ):
        lhotse.CutSet.from_cuts([altered_cut]).to_file(tmp_path / "cuts.json")
        with pytest.raises(FileError, match=expected_message):
            load_dataset(tmp_path / "cuts.json")


def test_data_import_keeps_all_files_of_multichannel_recording(tmp_path, run_hybrid):
    sources = []
    for channel, gain in enumerate((0, 1)):
        path = tmp_path / f"mic {channel}.wav"
        soundfile.write(path, gain * TONE, 16000)
        sources.append(lhotse.AudioSource("file", [channel], str(path)))
    cut = lhotse.Recording("array", sources, 16000, 16000, 1.0).to_cut()
    cut.supervisions = [lhotse.SupervisionSegment("u", "array", 0.25, 0.5, channel=[0, 1], text="hello")]
    lhotse.CutSet.from_cuts([cut]).to_file(tmp_path / "cuts.jsonl")
    run_hybrid("data", "import", tmp_path / "cuts.jsonl", tmp_path / "output")
    (utterance,) = read_data_dir(tmp_path / "output")
    np.testing.assert_allclose(read_samples(utterance, 16000), 32768 * TONE[4000:12000], atol=1)
    assert len(list(iterate_audio_files([utterance]))) == 2
