"""G: an n-gram model as a weighted acceptor over words."""

import numpy as np

from hybrid.corpus.special_tokens import SENTENCE_END, UNKNOWN_WORD
from hybrid.graph.fst import Fst, make_arcs
from hybrid.lang.lang import Lang
from hybrid.lm.ngram import LOG_ZERO, ROOT, NgramModel


def get_backoff_label(lang: Lang) -> int:
    """Return the word label of Kaldi's #0 for `lang`. Back-off arcs read it, which keeps G deterministic."""
    return len(lang.words)


def make_grammar_fst(lm: NgramModel, lang: Lang) -> Fst:
    """Return G for `lm`, with one state per history and the word ids of `lang` as labels.

    Costs are negative natural log probabilities. The unknown word and words not in `lang` are omitted.
    """
    lm_id_to_label = np.array(
        [0 if word == UNKNOWN_WORD else lang.word_to_id.get(word, 0) for word in lm.words]
    )
    nodes = np.arange(ROOT + 1, len(lm.keys))
    histories = lm.histories[nodes]
    lm_word_ids = lm.last_words[nodes]
    labels = lm_id_to_label[lm_word_ids]
    costs = -lm.log_probs[nodes]
    is_word = (labels > 0) & (costs < -LOG_ZERO - 1)
    is_sentence_end = lm_word_ids == lm.word_to_id[SENTENCE_END]

    is_state = np.zeros(len(lm.keys), bool)
    is_state[histories[is_word | is_sentence_end]] = True
    is_state[[ROOT, lm.start_node]] = True
    node_to_state = np.cumsum(is_state) - 1
    # A node without outgoing words can only back off, so it gets no state: arcs into it go directly to
    # its back-off state, and include the back-off cost.
    bypass_costs = np.zeros(len(lm.keys), np.float32)
    for start, stop in zip(lm.order_starts[1:], lm.order_starts[2:], strict=False):
        bypassed_nodes = start + np.flatnonzero(~is_state[start:stop])
        suffixes = lm.suffixes[bypassed_nodes]
        node_to_state[bypassed_nodes] = node_to_state[suffixes]
        bypass_costs[bypassed_nodes] = bypass_costs[suffixes] - lm.backoffs[bypassed_nodes]

    word_arcs = make_arcs(
        node_to_state[histories], node_to_state[nodes], labels, labels, costs + bypass_costs[nodes]
    )
    backoff_label = get_backoff_label(lang)
    state_nodes = nodes[is_state[nodes]]
    backoff_nodes = lm.suffixes[state_nodes]
    backoff_costs = bypass_costs[backoff_nodes] - lm.backoffs[state_nodes]
    backoff_arcs = make_arcs(
        node_to_state[state_nodes], node_to_state[backoff_nodes], backoff_label, 0, backoff_costs
    )
    # This self-loop survives composition, determinization and minimization. It identifies the unigram
    # states in HCLG, where biasing subgraphs are attached.
    unigram_loop = make_arcs(node_to_state[ROOT], node_to_state[ROOT], backoff_label)
    final_costs = np.full(is_state.sum(), np.inf, np.float32)
    final_costs[node_to_state[histories[is_sentence_end]]] = costs[is_sentence_end]
    arcs = np.concatenate([word_arcs[is_word], backoff_arcs, unigram_loop])
    return Fst(arcs, final_costs, int(node_to_state[lm.start_node]))
