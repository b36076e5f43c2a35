import numpy as np
import pytest
import soxr

from hybrid import HybridError
from hybrid.corpus.datadir import read_data_dir
from tests.recognizer.helpers import decode_in_blocks
from tests.synthetic import SAMPLE_RATE


def test_transcribe_gives_same_result_for_file_and_sample_formats(recognizer, recipe, recordings):
    path = read_data_dir(recipe.work / "data/test")[0].recording.source
    expected = recognizer.transcribe(path, nbest=3)
    mono = recordings[0]
    for samples in (mono, mono / 32768, np.column_stack([mono, 0 * mono])):
        assert recognizer.transcribe(samples, SAMPLE_RATE, nbest=3) == expected
    assert expected.text
    assert recognizer.transcribe(soxr.resample(mono, SAMPLE_RATE, 44100), 44100).text == expected.text


def test_nbest_starts_with_hypothesis_and_sums_to_at_most_one(recognizer, recordings):
    transcript = recognizer.transcribe(recordings[0], SAMPLE_RATE, nbest=3)
    alternatives = transcript.segments[0].alternatives
    assert alternatives[0].text == transcript.text
    assert 0.5 < sum(alternative.probability for alternative in alternatives) <= 1.001


@pytest.mark.parametrize("samples", [np.zeros(0), np.full(50, 0.1), np.zeros(5 * SAMPLE_RATE)])
def test_empty_or_silent_audio_gives_no_words(recognizer, samples):
    assert recognizer.transcribe(samples, SAMPLE_RATE).text == ""
    assert decode_in_blocks(recognizer.stream(), samples, 999) == []


@pytest.mark.parametrize(
    ("samples", "rate_hz", "message"),
    [
        (np.full(900, 3000.0), SAMPLE_RATE, "peak amplitude 3000.*between -1 and 1"),
        (np.full(900, np.nan), SAMPLE_RATE, "peak amplitude nan.*between -1 and 1"),
        (np.zeros(900, np.int32), SAMPLE_RATE, "dtype int32"),
        (np.zeros(900), None, "rate_hz"),
        ([0.0] * 900, SAMPLE_RATE, "NumPy"),
        (np.zeros((2, 900)), SAMPLE_RATE, r"\(2, 900\).*\(time, channels\)"),
    ],
)
def test_transcribe_rejects_invalid_samples(recognizer, samples, rate_hz, message):
    with pytest.raises(HybridError, match=message):
        recognizer.transcribe(samples, rate_hz)
