import pytest

from hybrid import HybridError
from tests.recognizer.helpers import decode_in_blocks, synthesize_text
from tests.synthetic import SAMPLE_RATE


@pytest.mark.parametrize("model_name", ["gmm", "dnn_lfmmi", "ds2"])
def test_with_phrases_adds_oov_word_without_changing_original(load_oov_recognizer, model_name):
    unbiased = load_oov_recognizer(model_name)
    biased = unbiased.with_phrases(["Cab"])
    samples = synthesize_text("dec cab bad cab")
    assert biased.transcribe(samples, SAMPLE_RATE).text == "dec cab bad cab"
    assert [segment.text for segment in decode_in_blocks(biased.stream(), samples, 999)] == [
        "dec cab bad cab"
    ]
    assert "cab" not in unbiased.transcribe(samples, SAMPLE_RATE).text


def test_with_phrases_uses_explicit_pronunciation(load_oov_recognizer):
    biased = load_oov_recognizer("dnn_lfmmi").with_phrases([], {"taxi": "c a b"})
    assert biased.transcribe(synthesize_text("cab dec"), SAMPLE_RATE).text == "taxi dec"


def test_with_phrases_rejects_unknown_phone_and_missing_pronunciation(load_oov_recognizer):
    recognizer = load_oov_recognizer("dnn_lfmmi")
    with pytest.raises(HybridError, match="phone 'x'"):
        recognizer.with_phrases(["taxi"], {"taxi": "c x"})
    with pytest.raises(HybridError, match="cannot pronounce 'taxi'"):
        recognizer.with_phrases(["taxi"])


@pytest.mark.parametrize(("phrase", "expected_text"), [("bad deck", "bad deck"), ("ab deck", "bad dec")])
def test_boost_selects_homophone_only_in_its_phrase(recognizer, phrase, expected_text):
    biased = recognizer.with_phrases([phrase], {"deck": "d e c"}, boost=1)
    assert biased.transcribe(synthesize_text("bad dec"), SAMPLE_RATE).text == expected_text


def test_only_flag_rejects_unlisted_phrases(recognizer):
    restricted = recognizer.with_phrases(["bad cab", "ace"], {"dec": "d e c"}, only=True)
    for text, expected_text in [
        ("bad cab", "bad cab"),
        ("ace bad cab", "ace bad cab"),
        ("dec", ""),
        ("bad", ""),
        ("ace dec", ""),
    ]:
        (segment,) = restricted.transcribe(synthesize_text(text), SAMPLE_RATE, nbest=9).segments
        assert segment.text == expected_text
        assert segment.rejected == (not expected_text)
        assert not any("dec" in alternative.text for alternative in segment.alternatives)
