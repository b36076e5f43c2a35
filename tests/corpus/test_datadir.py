"""Reading, writing, validating and repairing Kaldi data directories."""

from dataclasses import replace

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.audio import iterate_audio_files, read_samples
from hybrid.corpus.ctm import format_ctm_line
from hybrid.corpus.datadir import KaldiTextTable, read_data_dir, write_data_dir
from hybrid.corpus.utterance import AlignmentItem, Recording, Utterance
from tests.corpus.helpers import TONE, summarize_utterances


@pytest.fixture
def data_directory(tmp_path):
    soundfile.write(tmp_path / "a b.wav", TONE, 16000)
    (tmp_path / "wav.scp").write_text(f"rec {tmp_path / 'a b.wav'}\n")
    (tmp_path / "segments").write_text("u1 rec 0 0.25\nu2 rec 0.5 -1\n")
    (tmp_path / "text").write_text("u1 café au lait\nu2\n")
    (tmp_path / "utt2spk").write_text("u1 s\nu2 s\n")
    return tmp_path


def test_read_data_dir_parses_transcripts_and_segments(data_directory):
    utterances = read_data_dir(data_directory)
    assert [utterance.words for utterance in utterances] == [("café", "au", "lait"), ()]
    assert [len(read_samples(utterance, 16000)) for utterance in utterances] == [4000, 8000]


def test_read_data_dir_ignores_bom_line_order_whitespace_and_unicode_form(data_directory):
    expected_utterances = read_data_dir(data_directory)
    text = "u2\r\n\r\nu1\tcafe\u0301\u00a0au\u3000lait \r\n"
    (data_directory / "text").write_bytes(text.encode("utf-8-sig"))
    assert read_data_dir(data_directory) == expected_utterances


def test_write_data_dir_round_trips_with_explicit_end_times(data_directory):
    utterances = read_data_dir(data_directory)
    write_data_dir(data_directory / "copy", utterances)
    assert read_data_dir(data_directory / "copy") == [utterances[0], replace(utterances[1], end_s=1.0)]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("text", b"u1 a\nu2 b\nu1 c\n", "text:3: 'u1' is already on line 1"),
        ("text", b"u1 a\nu2 b\nu3 c\n", "text:3: 'u3' is missing from"),
        ("text", b"u1 a\n", "segments:2: 'u2' is missing from"),
        ("text", b"u1 a\nu2 caf\xe9\n", "text:2: this is not UTF-8"),
        ("text", "u1 a\nu2 b\n".encode("utf-16"), "text:1: this is not UTF-8"),
        ("wav.scp", b"rec missing.wav\n", "wav.scp:1: there is no file missing.wav"),
        ("segments", b"u1 rec 0 1\nu2 rec 2 1\n", "segments:2: the segment runs from 2 to 1"),
        ("segments", b"u1 rec 0 1\nu2 rec 0,5 1\n", "segments:2: expected"),
        ("segments", b"u1 rec 0 1\nu2 other 0 1\n", "segments:2: recording 'other'"),
        ("segments", b"u1 rec 0 1\nu2 rec 0 1 A\n", "segments:2: expected"),
        ("reco2file_and_channel", b"rec call\n", "reco2file_and_channel:1: expected"),
        ("utt2spk", b"u1 s\nu2\n", "utt2spk:2: expected"),
    ],
)
def test_read_data_dir_error_names_file_and_line(data_directory, file_name, content, expected_message):
    (data_directory / file_name).write_bytes(content)
    with pytest.raises(FileError, match=expected_message):
        read_data_dir(data_directory)


def test_data_check_lists_all_errors(data_directory, run_hybrid):
    (data_directory / "text").write_text("u1 a\nu1 b\nu2 c\n")
    (data_directory / "segments").write_text("u1 rec 0 0.25\nu2 rec 0.5 9\n")
    with pytest.raises(HybridError, match=r"(?s)2 error.*text:2.*u2: the segment runs from 0.5 to 9"):
        run_hybrid("data", "check", data_directory)


def test_data_repair_copies_only_valid_entries(tmp_path, run_hybrid, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", TONE, 16000)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "wav.scp").write_text("a a.wav\nb a.wav\nc empty.wav\nd missing.wav\ne a.wav\nf a.wav\n")
    original_text = "a x\nb y\nb z\nc x\nd x\nf #0\ng x\n"
    (tmp_path / "text").write_text(original_text)
    with pytest.raises(HybridError, match="has 6 error"):
        run_hybrid("data", "check", ".")
    with pytest.raises(HybridError, match="overwritten by its copy"):
        run_hybrid("data", "repair", ".", tmp_path)
    run_hybrid("data", "repair", ".", "repaired")
    assert summarize_utterances(read_data_dir(tmp_path / "repaired")) == [("a", "a", "x")]
    assert (tmp_path / "text").read_text() == original_text


def format_ctm_locations(utterances):
    """Return the file and channel fields of each utterance's CTM lines."""
    item = AlignmentItem("word", 0, 1)
    return [format_ctm_line(utterance, item).removesuffix(" 0.000 1.000 word") for utterance in utterances]


def test_fifth_segment_field_selects_channel(data_directory):
    soundfile.write(data_directory / "a b.wav", np.column_stack([TONE, TONE / 2]), 16000)
    (data_directory / "segments").write_text("u1 rec 0 1 0\nu2 rec 0 1 1\n")
    write_data_dir(data_directory / "copy", read_data_dir(data_directory))
    for directory in (data_directory, data_directory / "copy"):
        utterances = read_data_dir(directory)
        for utterance, gain in zip(utterances, (1, 0.5), strict=True):
            np.testing.assert_allclose(read_samples(utterance, 16000), 32768 * gain * TONE, atol=1)
        assert format_ctm_locations(utterances) == ["rec A", "rec B"]


def test_ctm_uses_reco2file_and_channel_after_copy(data_directory):
    (data_directory / "reco2file_and_channel").write_text("rec call B\n")
    write_data_dir(data_directory / "copy", read_data_dir(data_directory))
    assert format_ctm_locations(read_data_dir(data_directory / "copy")) == ["call B", "call B"]


def test_wav_scp_reads_archive_offsets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive = b""
    scp_lines = []
    for key, sample_count in (("a", 4000), ("b", 8000)):
        soundfile.write("entry.wav", TONE[:sample_count], 16000)
        archive += f"{key} ".encode()
        scp_lines.append(f"{key} wav.ark:{len(archive)}\n")
        archive += (tmp_path / "entry.wav").read_bytes()
    (tmp_path / "wav.ark").write_bytes(archive)
    (tmp_path / "wav.scp").write_text("".join(scp_lines) + "c wav.ark:3\n")
    *utterances, invalid_utterance = read_data_dir(tmp_path)
    assert [len(read_samples(utterance, 16000)) for utterance in utterances] == [4000, 8000]
    assert set(iterate_audio_files(utterances)) == {tmp_path / "wav.ark"}
    with pytest.raises(HybridError, match="no WAV data at offset 3"):
        read_samples(invalid_utterance, 16000)


@pytest.mark.parametrize("speakers", [("bob", "ann", "bob"), ("a", "a-b", "a")])
def test_write_data_dir_sorts_ids_by_speaker_as_kaldi_requires(data_directory, speakers):
    audio_path = data_directory / "a b.wav"
    utterances = [
        Utterance(key, Recording.from_file(key, audio_path), speaker, (key,))
        for key, speaker in zip("xyz", speakers, strict=True)
    ]
    write_data_dir(data_directory / "copy", utterances)
    copies = read_data_dir(data_directory / "copy")
    assert [utterance.speaker for utterance in copies] == sorted(speakers)
    original_ids = KaldiTextTable(data_directory / "copy/utt2uniq").values
    assert [(original_ids[utterance.id],) for utterance in copies] == [
        utterance.words for utterance in copies
    ]
    assert sorted(format_ctm_locations(copies)) == ["x 1", "y 1", "z 1"]
