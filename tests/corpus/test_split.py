"""Splitting a dataset into training and dev sets."""

import pytest

from hybrid.corpus.split import split_train_dev
from hybrid.corpus.utterance import Recording, Utterance


@pytest.mark.parametrize(("speaker_count", "expect_disjoint_speakers"), [(20, True), (2, False)])
def test_split_train_dev_holds_out_speakers_if_there_are_enough(speaker_count, expect_disjoint_speakers):
    recording = Recording("recording", "recording.wav")
    utterances = [Utterance(f"u{index}", recording, f"s{index % speaker_count}") for index in range(200)]
    train_set, dev_set = split_train_dev(utterances)
    assert (len(train_set), len(dev_set)) == (180, 20)
    train_speakers = {utterance.speaker for utterance in train_set}
    dev_speakers = {utterance.speaker for utterance in dev_set}
    assert train_speakers.isdisjoint(dev_speakers) == expect_disjoint_speakers
