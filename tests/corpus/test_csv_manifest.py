"""Reading CSV and TSV manifests."""

import csv

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import FileError, HybridError
from hybrid.corpus.audio import read_samples
from hybrid.corpus.loader import load_dataset
from tests.corpus.helpers import TONE, summarize_utterances


def load_manifest_text(directory, content, file_name="manifest.csv"):
    """Write `content` as a manifest in `directory`, with an empty `a.wav`, and return its utterances."""
    (directory / "a.wav").touch()
    (directory / file_name).write_text(content)
    return load_dataset(directory / file_name)


def count_samples(utterances):
    """Return the length of each utterance at 16 kHz."""
    return [len(read_samples(utterance, 16000)) for utterance in utterances]


@pytest.mark.parametrize(
    "content",
    [
        "path,text,start,,\na.wav,one two,1.2,,\n",
        "path;text;start\na.wav;one two;1,200\n",
        'path,text,start\ra.wav,"one\ntwo","1,2"',
    ],
)
def test_csv_manifest_accepts_padding_decimal_commas_and_line_breaks(tmp_path, content):
    (utterance,) = load_manifest_text(tmp_path, content)
    assert (utterance.words, utterance.start_s) == (("one", "two"), 1.2)


@pytest.mark.parametrize("seed", range(30))
def test_csv_manifest_is_independent_of_dialect_and_column_order(clips_directory, tmp_path, seed):
    rng = np.random.default_rng(seed)
    column_aliases = (["path", "Wav File"], ["TEXT", "sentence"], ["Speaker_ID", "spk"])
    rows = [
        [*(rng.choice(aliases) for aliases in column_aliases), "age"],
        ["bob/b.flac", 'say "hi"; now, 007', "B", "x"],
        [clips_directory / "ann/a 1.WAV", "é", "A a", ""],
        [""] * 4,
    ]
    column_order = rng.permutation(4)
    manifest_path = tmp_path / "manifest.csv"
    with manifest_path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig"]), newline="") as file:
        file.write(rng.choice(["", "sep=;\n", "My clips\n\n"]))
        writer = csv.writer(
            file,
            delimiter=rng.choice([",", ";", "\t"]),
            lineterminator=rng.choice(["\n", "\r\n"]),
            quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        )
        writer.writerows([row[index] for index in column_order] for row in rows)
    assert summarize_utterances(load_dataset(manifest_path)) == [
        ("a_1", "A_a", "é"),
        ("b", "B", 'say "hi"; now, 007'),
    ]


@pytest.mark.usefixtures("clips_directory")
def test_tsv_manifest_accepts_segments_and_unclosed_quote(tmp_path):
    content = 'path\ttext\tstart\tend\nbob/b.flac\t"so\t0\t0,25\nbob/b.flac\tno\t0.5\t\n'
    utterances = load_manifest_text(tmp_path, content, "manifest.tsv")
    assert [utterance.id for utterance in utterances] == ["b-00000000", "b-00000500"]
    assert [utterance.words for utterance in utterances] == [('"so',), ("no",)]
    assert count_samples(utterances) == [4000, 8000]


def test_csv_manifest_accepts_offset_duration_and_duplicate_file_stems(clips_directory, tmp_path):
    soundfile.write(clips_directory / "ann/b.wav", TONE, 16000)
    content = "file,text,offset,duration\nbob/b.flac,x,0.5,0.25\nann/b.wav,y,0,0.5\n"
    utterances = load_manifest_text(tmp_path, content)
    assert [utterance.id for utterance in utterances] == ["ann-b", "bob-b"]
    assert count_samples(utterances) == [8000, 4000]


@pytest.mark.usefixtures("clips_directory")
@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("path,text,\na.wav,one, two\n", ":2: the row has 3 cells, and the header has 2. Put text"),
        ("path,text\nbob/b.flac,one, two\n", ":2: the row has 3 cells"),
        ('path\ttext\na.wav\t"one\ttwo"\n', ":2: .*Remove tabs"),
        ('path\ttext\na.wav\t"one\ntwo"\n', ":3: .*on one line"),
        ('path,start\na.wav,"1,200"\n', ":2: '1,200' may mean 1200 or 1.200 seconds"),
        ("path,text\na.wav,one\n,Total\n", ":3: this row names no audio"),
        ("name,words\nbob/b.flac,a\n", ":1: no column names the audio"),
        ('path,text\nbob/b.flac,"one\nann/a 1.WAV,two\n', ":2: unexpected end of data"),
        ("path,text\nbob/b.flac,a\n\nbob/b.flac,b\n", ":4: 'b-00000000' is already on line 2"),
        ("path,text\ntouch ran |,a\n", ":2: there is no file"),
    ],
)
def test_csv_manifest_error_names_line_and_cause(tmp_path, content, expected_message):
    with pytest.raises(FileError, match=expected_message):
        load_manifest_text(tmp_path, content)


@pytest.mark.parametrize("file_name", ["touch ran |", "a\nb touch ran |\nc.wav"])
def test_data_import_rejects_file_name_that_wav_scp_would_execute(tmp_path, run_hybrid, file_name):
    soundfile.write(tmp_path / file_name, TONE, 16000, format="WAV")
    (tmp_path / "manifest.csv").write_text(f'path,text\n"{file_name}",a\n')
    with pytest.raises(HybridError, match="Rename it"):
        run_hybrid("data", "import", tmp_path / "manifest.csv", tmp_path / "output")


@pytest.mark.parametrize(
    ("column_names", "cells"),
    [
        ("Start (s),End (s)", "61.5,63"),
        ("startTimeSec,endTimeSec", "61.5,63"),
        ("start_ms,end_ms", "61500,63000"),
        ("Start [ms],Duration (s)", "61500,1.5"),
        ("Begin Time - ss.msec,End Time - msec", "61.5,63000"),
        ("Start (hh:mm:ss),Stop", "00:01:01.500,1:03"),
        ("onset,offset", "61.5,63"),
        ("From,To", "61.5 s,63000ms"),
        ("start (min),end (min)", "1.025,1.05"),
    ],
)
def test_csv_manifest_understands_time_columns_and_units(tmp_path, column_names, cells):
    (utterance,) = load_manifest_text(tmp_path, f"path,{column_names}\na.wav,{cells}\n")
    assert (utterance.start_s, utterance.end_s) == pytest.approx((61.5, 63))


def test_csv_manifest_accepts_several_transcripts_of_one_file(tmp_path):
    utterances = load_manifest_text(tmp_path, "id,path,text\n1,a.wav,one\n2,a.wav,won\n")
    assert summarize_utterances(utterances) == [("1", "1", "one"), ("2", "2", "won")]


@pytest.mark.parametrize("speaker_column", ["Speaker name", "speakerLabel", "Talker", "Speaker #", "Spk No."])
def test_csv_manifest_finds_speaker_among_related_columns(tmp_path, speaker_column):
    header = f"Speaker gender,Start date,Audio file name,Raw transcript,{speaker_column}"
    utterances = load_manifest_text(tmp_path, f"Audio files\n{header}\nf,2020,a.wav,one,ann\n")
    assert summarize_utterances(utterances) == [("a", "ann", "one")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("path,Start (frames),end\na.wav,10,20\n", r"the column 'Start \(frames\)' is not understood"),
        ("path,start,end_sample\na.wav,0,8000\n", "the column 'end_sample' is not understood"),
        ("path,Speaker initials\na.wav,AB\n", "the column 'Speaker initials' is not understood"),
        ("id,path,Anfang,Ende\nu,a.wav,0,1\nv,a.wav,1,2\n", "not understood: 'Anfang', 'Ende'"),
        ("path,start\na.wav,0\na.wav,1\n", ":3: line 2 has the same audio file, and no column has the end"),
        ("path;start_ms\na.wav;1.200\n", ":2: '1.200' may mean 1200 or 1.200 ms"),
        ("path,start\na.wav,soon\n", ":2: 'start' is 'soon'"),
    ],
)
def test_csv_manifest_rejects_ambiguous_columns(tmp_path, content, expected_message):
    with pytest.raises(FileError, match=expected_message):
        load_manifest_text(tmp_path, content)
