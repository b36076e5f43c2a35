import itertools

import numpy as np

from tests.hmm.monophones import PHONES
from tests.oracles import make_random_hmm


def test_entry_transition_ids_map_back_to_phone_hmm_state_and_pdf():
    model = make_random_hmm(np.random.default_rng(1), PHONES, leaf_count=200)
    triphones = itertools.product(range(len(PHONES)), repeat=3)
    phone_contexts = np.array([triphone for triphone in triphones if triphone[1] != 0])
    entry_ids = model.get_entry_transition_ids(phone_contexts)
    assert model.tree.pdf_count == 200
    assert set(entry_ids.ravel()) == set(range(2, len(model.transition_id_to_pdf), 2))
    for hmm_state, transition_ids in enumerate(entry_ids.T):
        expected_pdfs = model.tree.compute_pdfs(phone_contexts, np.full(len(phone_contexts), hmm_state))
        np.testing.assert_array_equal(model.transition_id_to_phone[transition_ids], phone_contexts[:, 1])
        np.testing.assert_array_equal(model.transition_id_to_pdf[transition_ids], expected_pdfs)
        assert (model.transition_id_to_hmm_state[transition_ids] == hmm_state).all()
