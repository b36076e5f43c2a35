import functools

import numpy as np
import pytest

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import align_equal, join_with_silence, split_to_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.training.nonspeech_insertion import NonspeechInserter, TrainingExample
from tests.stored.make_format_1 import FIXTURE_DIRECTORY

TRANSITION_MODEL = TransitionModel.load(FIXTURE_DIRECTORY / "exp/tri3")
SPEECH_PHONES = [len(TRANSITION_MODEL.phones) - 2, len(TRANSITION_MODEL.phones) - 1]
NONSPEECH_VALUE = -1


def make_example(phones, speaker):
    """Return an example whose only feature is each frame's phone id."""
    alignment = align_equal(TRANSITION_MODEL, np.array(phones), 12 * len(phones))
    return TrainingExample(TRANSITION_MODEL.transition_id_to_phone[alignment][:, None], alignment, speaker)


@pytest.mark.parametrize("seed", range(5))
def test_inserted_frames_are_silence_and_speech_keeps_its_labels(seed):
    phone_sequences = [
        SPEECH_PHONES,
        [OPTIONAL_SILENCE, *SPEECH_PHONES, OPTIONAL_SILENCE],
        [OPTIONAL_SILENCE],
    ]
    examples = [make_example(phones, speaker) for speaker in "ab" for phones in 4 * phone_sequences]
    join_targets = functools.partial(join_with_silence, TRANSITION_MODEL, silence_phone=OPTIONAL_SILENCE)
    inserter = NonspeechInserter([np.full((398, 1), NONSPEECH_VALUE)], 10, join_targets)

    augmented = inserter.insert_nonspeech(examples, np.random.default_rng(seed))

    values = np.concatenate([example.features[:, 0] for example in augmented])
    alignments = Ragged.from_rows([example.targets for example in augmented])
    speech_frame_count = sum(len(example.features) for example in examples)
    assert 0 <= 10 * speech_frame_count - (values == NONSPEECH_VALUE).sum() < 30
    assert (values != NONSPEECH_VALUE).sum() == speech_frame_count
    expected_phones = np.where(values == NONSPEECH_VALUE, OPTIONAL_SILENCE, values)
    np.testing.assert_array_equal(TRANSITION_MODEL.transition_id_to_phone[alignments.values], expected_phones)
    left_phones, phones, _ = split_to_phones(TRANSITION_MODEL, alignments).phone_contexts.T
    assert not ((left_phones == OPTIONAL_SILENCE) & (phones == OPTIONAL_SILENCE)).any()
    speaker_examples = [example for example in augmented if example.speaker in ("a", "b")]
    assert len(speaker_examples) < len(examples)  # some are joined
    assert len(speaker_examples) < len(augmented)  # some clips stand alone
