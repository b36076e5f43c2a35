"""Transcripts as subtitles and TextGrids."""

import numpy as np
import pytest
import soundfile

from hybrid.core.errors import FileError
from hybrid.corpus.loader import load_dataset
from hybrid.corpus.textgrid import format_textgrid
from hybrid.corpus.transcript_file import read_transcript_file
from hybrid.corpus.utterance import AlignmentItem
from tests.corpus.helpers import summarize_utterances

SRT = """1
00:00:00,000 --> 00:00:01,000
{\\an8}<i>one</i>
two

2
00:00:01,000 --> 00:00:02,000
<font color="red">3</font> &amp; café
"""
VTT = """WEBVTT - a title
Language: en

NOTE not spoken

first-cue
00:00.000 --> 00:01.000 align:start
<v Ann>one <b>two</b></v>

NOTE also
not spoken

second cue
00:00:01.000 --> 00:00:02.000
3 &amp; café
"""
ROLLING_VTT = """WEBVTT

00:00:00.000 --> 00:00:01.000
one<00:00:00.500><c> two</c>

00:00:01.000 --> 00:00:01.010
one two

00:00:01.010 --> 00:00:02.000
one two
3<00:00:01.500><c> &amp; café</c>
"""
SHORT_TEXTGRID = """File type = "ooTextFile"
Object class = "TextGrid"

0 2 <exists> 2 ! 2 tiers
"TextTier" "clicks" 0 2 1
0.5 "a ""click"" here"
"IntervalTier" "ann" 0 2 2
0 1e-1 "sil"
0.1 2 "one two
3 & café\""""
PHRASES = [AlignmentItem("one two", 0, 1), AlignmentItem("3 & café", 1, 1)]
PHONES = [AlignmentItem("W", 0, 1), AlignmentItem("AH", 1, 1)]


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("a.txt", "one two\n3 & café".encode()),
        ("a.srt", SRT.encode()),
        ("a.SRT", SRT.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", SRT.encode()),
        ("a.vtt", VTT.encode()),
        ("a.TextGrid", SHORT_TEXTGRID.encode()),
        ("a.en.vtt", ROLLING_VTT.encode()),
        ("a.TextGrid", format_textgrid({"ann": PHRASES}, 3).encode("utf-16")),
        ("a.TextGrid", format_textgrid({"phones": PHONES, "words": PHRASES}, 3).encode("utf-8-sig")),
        ("a.TextGrid", format_textgrid({"other": PHONES, "Transcript": PHRASES}, 3).encode()),
    ],
)
def test_transcript_formats_give_same_words(tmp_path, file_name, content):
    (tmp_path / file_name).write_bytes(content)
    (tmp_path / "a.wav").touch()
    assert read_transcript_file(tmp_path / file_name).split() == ["one", "two", "3", "&", "café"]
    assert summarize_utterances(load_dataset(tmp_path)) == [("a", "a", "one two 3 & café")]


@pytest.mark.parametrize(
    ("file_name", "content", "expected_message"),
    [
        ("a.srt", "plain text", "no subtitle cues"),
        ("a.TextGrid", SHORT_TEXTGRID[:-20], "truncated or malformed"),
        ("a.vtt", "plain text", "no subtitle cues"),
        ("a.TextGrid", "plain text", "cannot parse the TextGrid"),
        ("a.TextGrid", format_textgrid({"x": PHRASES, "y": PHONES}, 2), "'x' and 'y' label the same audio"),
        ("a.TextGrid", format_textgrid({"phones": PHONES}, 2), "none of its tiers"),
    ],
)
def test_unusable_transcript_error_names_cause(tmp_path, file_name, content, expected_message):
    (tmp_path / file_name).write_text(content)
    with pytest.raises(FileError, match=expected_message):
        read_transcript_file(tmp_path / file_name)


def test_textgrid_with_speaker_tiers_gives_one_utterance_per_interval(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(16000), 8000)
    (tmp_path / "a.TextGrid").write_text(format_textgrid({"bob": PHRASES[:1], "ann": PHRASES[1:]}, 2))
    utterances = load_dataset(tmp_path)
    assert summarize_utterances(utterances) == [
        ("ann-a-00001000", "ann", "3 & café"),
        ("bob-a-00000000", "bob", "one two"),
    ]
    assert [(utterance.start_s, utterance.end_s) for utterance in utterances] == [(1, 2), (0, 1)]
