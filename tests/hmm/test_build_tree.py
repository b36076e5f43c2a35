import itertools

import numpy as np

from hybrid.hmm.build_tree import TreeStats, build_tree, cluster_phones
from hybrid.hmm.tree import DecisionTree
from hybrid.lang.phones import PhoneSet
from tests.hmm.monophones import MONOPHONE_TREE, PHONES, A, M, N, S, T


def make_context_dependent_stats():
    """Return statistics in which M resembles N, S resembles T, and only A after M depends on its context."""
    phone_means = {A: 0, M: 5, N: 5.2, S: -5, T: -5.2}
    triphones = [triphone for triphone in itertools.product(phone_means, repeat=3) if triphone[:2] != (N, A)]
    phone_contexts = np.array(triphones * 3)
    hmm_states = np.repeat(np.arange(3), len(triphones))
    means = np.array([phone_means[center] for _, center, _ in phone_contexts])
    means[(phone_contexts[:, :2] == (M, A)).all(axis=1)] += 2.0
    moments = 100 * np.column_stack([np.ones(len(means)), means, means**2 + 1])
    return TreeStats(phone_contexts, hmm_states, moments)


def test_cluster_phones_groups_similar_phones():
    questions = cluster_phones(make_context_dependent_stats(), PHONES.base_indices, PHONES.positions)
    assert any(question[[M, N]].all() and not question[[A, S, T]].any() for question in questions)


def test_build_tree_splits_only_context_dependent_states():
    stats = make_context_dependent_stats()
    questions = cluster_phones(stats, PHONES.base_indices, PHONES.positions)
    tree = build_tree(MONOPHONE_TREE, stats, questions, max_leaf_count=1000, min_frames=10, min_gain=1)
    assert tree.pdf_count == MONOPHONE_TREE.pdf_count + 3
    phone_contexts = np.array([[M, A, S], [S, A, M], [T, A, A]])
    pdf_after_m, pdf_after_s, pdf_after_t = tree.compute_pdfs(phone_contexts, np.zeros(3, int))
    assert pdf_after_m != pdf_after_s == pdf_after_t


def test_build_tree_separates_stress_variants_only_where_they_differ():
    phones = PhoneSet.from_names(["AH0", "AH1", "EY0", "EY1", "EY2", "AH2"])
    phone_means = {"AH0": 0.0, "AH1": 3.0, "EY0": 9.0, "EY1": 9.0, "EY2": 9.0}  # AH2 is unobserved
    contexts = {name: [0, phones.symbols.index(f"{name}_I"), 0] for name in phones.names}
    means = np.array(list(phone_means.values()))
    moments = 100 * np.column_stack([np.ones(len(means)), means, means**2 + 1])
    stats = TreeStats(np.array([contexts[name] for name in phone_means]), np.zeros(len(means), int), moments)
    questions = cluster_phones(stats, phones.root_indices, phones.positions)
    initial_tree = DecisionTree.from_monophones(phones.root_indices, 1)
    tree = build_tree(initial_tree, stats, np.vstack([questions, phones.tone_questions]), 100, 10, min_gain=1)

    pdf_ids = tree.compute_pdfs(np.array(list(contexts.values())), np.zeros(len(contexts), int))
    pdfs = dict(zip(contexts, pdf_ids, strict=True))
    assert pdfs["AH0"] != pdfs["AH1"]
    assert pdfs["AH2"] in (pdfs["AH0"], pdfs["AH1"])
    assert pdfs["EY0"] == pdfs["EY1"] == pdfs["EY2"]
