from hybrid.decoding.transcript import Word
from hybrid.recognizer.subtitles import format_srt, format_vtt, split_into_cues

WORDS = [Word("<b>r&d", 0.5, 1.0, 1), Word("-->", 1.0, 1.25, 1), Word("late", 3599.9996, 3601.0, 1)]


def test_format_srt_replaces_markup_and_splits_at_word_gap():
    expected = "1\n00:00:00,500 --> 00:00:01,250\n[b]r&d --]\n\n2\n01:00:00,000 --> 01:00:01,000\nlate\n\n"
    assert format_srt(WORDS) == expected


def test_format_vtt_escapes_markup():
    assert format_vtt(WORDS[:2]) == "WEBVTT\n\n00:00:00.500 --> 00:00:01.250\n&lt;b&gt;r&amp;d --&gt;\n"


def test_subtitles_of_no_words_have_no_cues():
    assert format_srt([]) == ""
    assert format_vtt([]) == "WEBVTT\n"


def test_split_into_cues_limits_lines_and_keeps_all_words():
    words = [Word(f"word{index}", index / 5, (index + 1) / 5, 1) for index in range(200)]
    cues = list(split_into_cues(words))
    assert max(len(cue.lines) for cue in cues) == 2
    assert " ".join(line for cue in cues for line in cue.lines).split() == [word.word for word in words]
