import numpy as np
import pytest

from tests.synthetic import SAMPLE_RATE, synthesize_speech


@pytest.mark.parametrize("model_name", ["gmm", "dnn_lfmmi"])
def test_align_tolerates_omitted_and_inserted_words(load_oov_recognizer, model_name):
    rng = np.random.default_rng(0)
    spoken_words = rng.choice(["bad", "cab", "dec", "ace"], 260).tolist()
    samples, word_times = synthesize_speech(spoken_words, 1.0, rng)
    assert len(samples) > 60 * SAMPLE_RATE
    # The transcript omits 15 spoken words, and inserts 40 words (None) that are not spoken.
    spoken_indices = [*range(60), *range(75, 180), *[None] * 40, *range(180, 260)]
    transcript = ["e" if index is None else spoken_words[index] for index in spoken_indices]

    recognizer = load_oov_recognizer(model_name)
    alignment = recognizer.align(samples, " ".join(transcript).title() + ".", SAMPLE_RATE)

    unaligned_words = dict(alignment.unspoken)
    assert list(unaligned_words.values()).count("e") == 40
    assert len(unaligned_words) <= 42
    items = [item for item in alignment.words if item.symbol != "<unk>"]
    aligned_indices = np.delete(spoken_indices, list(unaligned_words))
    time_errors_s = [
        item.start_s - word_times[index][0] for item, index in zip(items, aligned_indices, strict=True)
    ]
    assert np.mean(np.abs(time_errors_s) < 0.12) > 0.97
