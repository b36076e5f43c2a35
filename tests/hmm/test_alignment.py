import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import align_equal, convert_alignment, split_to_phones
from hybrid.hmm.transition_model import is_state_entry
from tests.hmm.monophones import MONOPHONE_MODEL, PHONES, A, M, S
from tests.oracles import make_random_hmm


def make_equal_alignments(model):
    return Ragged.from_rows(
        [align_equal(model, np.array([A, A, M]), 20), align_equal(model, np.array([S]), 3)]
    )


def test_convert_alignment_preserves_phones_and_durations():
    model = make_random_hmm(np.random.default_rng(2), PHONES, leaf_count=100)
    expected = make_equal_alignments(model)
    converted = convert_alignment(make_equal_alignments(MONOPHONE_MODEL), MONOPHONE_MODEL, model)
    np.testing.assert_array_equal(converted.values, expected.values)
    phone_contexts = split_to_phones(model, converted).phone_contexts
    assert phone_contexts.tolist() == [[0, A, A], [A, A, M], [A, M, 0], [0, S, 0]]
    assert is_state_entry(converted.values).sum() == 12
