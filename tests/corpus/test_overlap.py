import shutil

import pytest

from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.overlap import find_overlapping_ids
from hybrid.corpus.utterance import Recording, Utterance
from tests import synthetic


def make_utterance(path, start_s=0.0, end_s=None, channel=None):
    return Utterance(path.name, Recording(path.name, str(path), channel), "speaker", None, start_s, end_s)


def test_overlap_detects_path_aliases_and_duplicate_files(tmp_path):
    for name, content in (("a", b"one"), ("copy", b"one"), ("same_size", b"two")):
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to("a")
    paths = [tmp_path / name for name in ("copy", "same_size", "link", f"../{tmp_path.name}/a", "missing")]
    utterances = [make_utterance(path) for path in paths]
    assert find_overlapping_ids(utterances, [make_utterance(tmp_path / "a")]) == {"copy", "link", "a"}


@pytest.mark.parametrize(
    ("start_s", "end_s", "channel", "expected"),
    [(0, None, None, True), (12, 13, 0, True), (12, 13, 1, False), (19.8, 25, 0, False), (15, 15.3, 0, True)],
)
def test_segments_overlap_by_time_and_channel(tmp_path, start_s, end_s, channel, expected):
    utterance = make_utterance(tmp_path / "a", start_s, end_s, channel)
    assert bool(find_overlapping_ids([utterance], [make_utterance(tmp_path / "a", 10, 20, 0)])) == expected


def test_import_excludes_overlapping_audio_unless_it_is_the_majority(run_hybrid, tmp_path):
    synthetic.write_corpus(tmp_path / "all", 1, 5, seed=0)
    (tmp_path / "test").mkdir()
    shutil.copy(tmp_path / "all/s0-0-3.wav", tmp_path / "test/renamed.wav")
    run_hybrid("data", "import", tmp_path / "all", tmp_path / "train", "--exclude", tmp_path / "test")
    assert [utterance.id[-1] for utterance in read_data_dir(tmp_path / "train")] == ["0", "1", "2", "4"]
    run_hybrid("data", "import", tmp_path / "all", tmp_path / "train", "--exclude", tmp_path / "all")
    assert len(read_data_dir(tmp_path / "train")) == 5
