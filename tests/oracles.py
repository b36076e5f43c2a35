"""Brute-force reference implementations of the optimized algorithms, and random test inputs."""

from collections import defaultdict

import numpy as np

from hybrid.corpus.special_tokens import SENTENCE_END
from hybrid.graph.decoding_graph import compile_graph
from hybrid.graph.fst import Fst, make_arcs
from hybrid.hmm.build_tree import TreeStats, build_tree, cluster_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import DecisionTree
from hybrid.search.beam_search import BeamSearch
from hybrid.search.token_passing import BeamSearchConfig


def compute_sentence_log_prob(lm, sentence):
    """Return the log probability of `sentence`, including the end-of-sentence token."""
    return lm.score_sequence(lm.start_node, [*sentence, SENTENCE_END])


def append_label(labels, label):
    """Return the tuple `labels` extended by `label`, unless `label` is epsilon (0)."""
    return (*labels, label) if label else labels


def group_fst_arcs_by_source(fst):
    """Map each state to its outgoing arcs, as [target, input label, output label, cost]."""
    outgoing_arcs = defaultdict(list)
    for source, *fields in fst.arcs.tolist():
        outgoing_arcs[source].append(fields)
    return outgoing_arcs


def make_random_fst(rng, state_count, label_count):
    """Return a random FST with a self-loop on each state, some negative costs and no epsilon cycle."""
    sources, targets = rng.integers(state_count, size=(2, 3 * state_count))
    arc_count = len(sources)
    topological_rank = rng.permutation(state_count)
    is_epsilon = (rng.random(arc_count) < 0.6) & (topological_rank[sources] < topological_rank[targets])
    input_labels = np.where(is_epsilon, 0, rng.integers(1, label_count + 1, arc_count))
    output_labels = rng.integers(1, 5, arc_count) * (rng.random(arc_count) < 0.5)
    arcs = make_arcs(sources, targets, input_labels, output_labels, rng.uniform(-0.5, 3, arc_count))
    states = np.arange(state_count)
    self_loops = make_arcs(states, states, rng.integers(1, label_count + 1, state_count), 0, 1.0)
    final_costs = np.where(rng.random(state_count) < 0.5, rng.uniform(0, 2, state_count), np.inf)
    start_state = int(rng.integers(state_count))
    return Fst(np.concatenate([arcs, self_loops]), final_costs.astype(np.float32), start_state)


def enumerate_fst_paths(fst, frame_costs):
    """Return the sorted (cost, labels, words) of all paths that consume one input label per frame.

    `frame_costs` has shape (time, label_count), and label n is scored by column n - 1.
    """
    outgoing_arcs = group_fst_arcs_by_source(fst)

    def extend_path(state, cost, labels, words):
        if len(labels) == len(frame_costs) and np.isfinite(fst.final_costs[state]):
            yield cost + float(fst.final_costs[state]), labels, words
        for target, label, word, graph_cost in outgoing_arcs[state]:
            if not label:
                yield from extend_path(target, cost + graph_cost, labels, append_label(words, word))
            elif len(labels) < len(frame_costs):
                arc_cost = graph_cost + float(frame_costs[len(labels), label - 1])
                yield from extend_path(target, cost + arc_cost, (*labels, label), append_label(words, word))

    return sorted(extend_path(fst.start, 0.0, (), ()))


def run_viterbi(fst, frame_costs):
    """Return the cost and words of the best path, found without pruning."""
    outgoing_arcs = group_fst_arcs_by_source(fst)

    def relax_state(tokens, state, cost, words):
        if cost < tokens.get(state, (np.inf,))[0]:
            tokens[state] = cost, words
            for target, label, word, graph_cost in outgoing_arcs[state]:
                if not label:
                    relax_state(tokens, target, cost + graph_cost, append_label(words, word))

    tokens = {}
    relax_state(tokens, fst.start, 0.0, ())
    for label_costs in frame_costs.tolist():
        previous_tokens = tokens
        tokens = {}
        for state, (cost, words) in previous_tokens.items():
            for target, label, word, graph_cost in outgoing_arcs[state]:
                if label:
                    target_cost = cost + graph_cost + label_costs[label - 1]
                    relax_state(tokens, target, target_cost, append_label(words, word))
    return min((cost + float(fst.final_costs[state]), words) for state, (cost, words) in tokens.items())


def enumerate_lattice_paths(lattice, lm_weight=1.0):
    """Return the sorted (cost, transition ids, words) of all paths through `lattice`."""
    paths_by_state = defaultdict(list, {0: [(0.0, (), ())]})
    for source, target, tid, word, graph_cost, acoustic_cost in lattice.arcs.tolist():
        arc_cost = graph_cost + acoustic_cost / lm_weight
        for cost, tids, words in paths_by_state[source]:
            path = cost + arc_cost, append_label(tids, tid), append_label(words, word)
            paths_by_state[target].append(path)
    return sorted(paths_by_state[len(lattice.state_frames) - 1])


def make_random_hmm(rng, phones, leaf_count):
    """Return a transition model whose tree, built from random statistics, uses all triphone positions."""
    contexts = rng.integers([0, 1, 0], len(phones), (3000, 3))
    means = 3 * rng.standard_normal((len(contexts), 2))
    moments = 10 * np.column_stack([np.ones(len(contexts)), means, means**2 + 1])
    stats = TreeStats(contexts, rng.integers(3, size=len(contexts)), moments)
    questions = cluster_phones(stats, phones.base_indices, phones.positions)
    monophone_tree = DecisionTree.from_monophones(phones.base_indices, 3)
    tree = build_tree(monophone_tree, stats, questions, leaf_count, 1, 0)
    return TransitionModel(phones.names, tree, rng.uniform(0.2, 0.9, tree.pdf_count).astype(np.float32))


def make_random_lattice(seed, frame_count=4):
    """Return the raw lattice from decoding random scores with a random FST whose states are all final."""
    rng = np.random.default_rng(seed)
    fst = make_random_fst(rng, 6, 6)
    fst.final_costs[:] = rng.random(6)
    search = BeamSearch()
    search.init_decoding(compile_graph(fst, np.arange(-1, 6)), BeamSearchConfig(1.0, 100.0, 4.0, 1000, 0))
    search.advance_decoding(rng.normal(0, 1, (frame_count, 6)))
    return search.get_raw_lattice()
