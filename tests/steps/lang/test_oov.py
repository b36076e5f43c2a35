import numpy as np
import pytest
import soundfile

from hybrid.corpus.utterance import Utterance
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import make_grapheme_lexicon
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.steps.lang.oov import OovStatistics, compute_graph_oov_statistics
from hybrid.steps.lang.prepare_lang import prepare_lang


def make_utterances(*transcripts):
    return [
        Utterance(id=text, speaker="s", recording=None, words=tuple(text.split())) for text in transcripts
    ]


def test_oov_statistics_exclude_nonspeech_tokens_and_nist_marks():
    utterances = make_utterances(
        "[noise] go (uh) %hesitation { gonna / going to } <unk> town", "IGNORE_TIME_SEGMENT_IN_SCORING"
    )
    statistics = OovStatistics(utterances, {"go", "going", "to"})
    assert statistics.oov_counts == {"town": 1}
    assert statistics.oov_rate == 0.25


def test_graph_oov_statistics_count_words_missing_from_lexicon_or_lm(tmp_path):
    utterances = make_utterances("go to old town")
    Lang.build(make_grapheme_lexicon(["go", "to", "old"]), {}).save(tmp_path)
    assert compute_graph_oov_statistics(utterances, tmp_path).oov_counts == {"town": 1}
    train_kneser_ney([["go", "to", "town"]], ["go", "to", "town"], 1).save(tmp_path)
    statistics = compute_graph_oov_statistics(utterances, tmp_path)
    assert statistics.oov_counts == {"old": 1, "town": 1}
    assert "50.0% of the words are not in the lexicon or not in the LM" in str(statistics)


@pytest.mark.parametrize(
    ("lexicon_text", "expected_words"),
    [(None, {"no", "on", "noon"}), ("no N OW\non AA N\n1 W AH N\n", {"no", "on", "noon", "1"})],
    ids=["graphemes", "g2p"],
)
def test_prepare_lang_does_not_generate_pronunciations_for_digits(tmp_path, lexicon_text, expected_words):
    data_directory = tmp_path / "data"
    data_directory.mkdir()
    soundfile.write(tmp_path / "u.wav", np.zeros(8000), 8000)
    (data_directory / "wav.scp").write_text(f"u {tmp_path / 'u.wav'}\n")
    (data_directory / "text").write_text(f"u {'no on ' * 5}noon 1 11 no1\n")
    lexicon_path = None
    if lexicon_text:
        lexicon_path = tmp_path / "lexicon.txt"
        lexicon_path.write_text(lexicon_text)
    prepare_lang(data_directory, tmp_path / "lang", lexicon=lexicon_path)
    assert set(Lang.load(tmp_path / "lang").words) == {"<eps>", "<unk>", *expected_words}
