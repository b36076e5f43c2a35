"""Compiling HCLG, as in Mohri, Pereira and Riley (2002) and Kaldi's mkgraph.sh."""

import logging

import kaldifst
import numpy as np

from hybrid.core.command_mode import is_command_mode
from hybrid.core.errors import HybridError
from hybrid.graph.biasing_subgraph import ENTRY_ARC_DTYPE
from hybrid.graph.fst import Fst
from hybrid.graph.grammar_fst import get_backoff_label, make_grammar_fst
from hybrid.graph.hmm_fst import add_self_loops, expand_phones
from hybrid.graph.lexicon_fst import make_lexicon_fst
from hybrid.graph.openfst_io import from_kaldifst, to_kaldifst
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER
from hybrid.lang.lang import Lang
from hybrid.lm.ngram import NgramModel

MAX_STATES = 200_000_000  # arc indices have 32 bits
_MAX_GROWTH_FACTOR = 20  # with disambiguation symbols, determinization normally shrinks a graph

log = logging.getLogger(__name__)


def compose_lg(lang: Lang, lm: NgramModel) -> Fst:
    """Return the determinized and minimized composition of the lexicon of `lang` with `lm`.

    LG maps phone ids to word ids. It is valid for every acoustic model with the same phone set.
    """
    return compose_with_lexicon(lang, make_grammar_fst(lm, lang))


def compose_with_lexicon(lang: Lang, grammar: Fst) -> Fst:
    """Return the determinized and minimized composition of the lexicon of `lang` with `grammar`.

    `grammar` must be deterministic. Its input labels are word ids, and the back-off label instead of epsilon.
    """
    word_ids = np.setdiff1d(grammar.arcs["input"], [0, get_backoff_label(lang)])
    lexicon_fst = to_kaldifst(make_lexicon_fst(lang, word_ids))
    grammar_fst = to_kaldifst(grammar)
    kaldifst.arcsort(lexicon_fst, sort_type="olabel")
    kaldifst.arcsort(grammar_fst, sort_type="ilabel")
    composed = kaldifst.StdVectorFst(kaldifst.compose(lexicon_fst, grammar_fst))
    _determinize_fst(composed)
    kaldifst.minimize_encoded(composed)
    lg = from_kaldifst(composed)
    _log_fst_size("LG", lg)
    return lg


def compose_hclg(lg: Fst, transition_model: TransitionModel) -> Fst:
    """Return HCLG, which maps transition ids to word ids, from `lg` and `transition_model`."""
    hclg, _ = compose_hclg_with_entry_arcs(lg, transition_model)
    return hclg


def compose_hclg_with_entry_arcs(lg: Fst, transition_model: TransitionModel) -> tuple[Fst, np.ndarray]:
    """Return HCLG as `compose_hclg` does, and the ENTRY_ARC_DTYPE arcs that attach biasing subgraphs."""
    clg, label_to_context = _add_context(lg, transition_model)
    input_labels = clg.arcs["input"]
    is_phone = label_to_context[input_labels, CENTER] > 0
    phone_contexts = label_to_context[input_labels[is_phone]]

    # G's self-loop at the unigram state has one copy per phone history. A unique label for each copy
    # keeps it identifiable after determinization and minimization.
    is_unigram_loop = ~is_phone & (clg.arcs["source"] == clg.arcs["target"])
    loop_states = clg.arcs["source"][is_unigram_loop]
    loop_histories = _get_preceding_phones(clg, label_to_context, transition_model)[loop_states]
    input_labels[is_unigram_loop] = len(label_to_context) + np.arange(len(loop_histories))

    # Disambiguation symbols are shifted above the transition ids, and removed after determinization.
    transition_id_count = len(transition_model.transition_id_to_pdf)
    first_loop_label = transition_id_count + len(label_to_context)
    input_labels[input_labels > 0] += transition_id_count
    openfst_hclg = to_kaldifst(expand_phones(clg, is_phone, phone_contexts, transition_model))
    _determinize_fst(openfst_hclg)
    determinized = from_kaldifst(openfst_hclg)
    input_labels = determinized.arcs["input"]
    input_labels[(input_labels >= transition_id_count) & (input_labels < first_loop_label)] = 0
    openfst_hclg = to_kaldifst(_bypass_epsilons(determinized))
    kaldifst.minimize_encoded(openfst_hclg)  # also removes the bypassed states
    minimized = from_kaldifst(openfst_hclg)

    is_entry_arc = minimized.arcs["input"] >= first_loop_label
    labeled_arcs = minimized.arcs[is_entry_arc]
    entry_arcs = np.empty(len(labeled_arcs), ENTRY_ARC_DTYPE)
    entry_arcs["source"] = labeled_arcs["source"]
    entry_arcs["hub"] = labeled_arcs["target"]
    entry_arcs["word"] = labeled_arcs["output"]
    entry_arcs["cost"] = labeled_arcs["cost"]
    entry_arcs["phones"] = loop_histories[labeled_arcs["input"] - first_loop_label]
    without_entry_arcs = minimized.with_arcs(minimized.arcs[~is_entry_arc])
    hclg = add_self_loops(without_entry_arcs, transition_model, entry_arcs["hub"])
    _log_fst_size("HCLG", hclg)
    return hclg, entry_arcs


def _get_preceding_phones(
    clg: Fst, label_to_context: np.ndarray, transition_model: TransitionModel
) -> np.ndarray:
    """Return the last two phones that LG read before each state of `clg`, with shape (state_count, 2).

    The value is 0 for states without an outgoing phone arc, and for positions outside the tree's context.
    """
    left_context, right_context = transition_model.tree.context
    arcs = clg.arcs[label_to_context[clg.arcs["input"], CENTER] > 0]
    histories = label_to_context[arcs["input"], CENTER - left_context : CENTER + right_context]
    preceding_phones = np.zeros((clg.state_count, 2), np.int32)
    preceding_phones[arcs["source"], 2 - left_context - right_context :] = histories
    return preceding_phones


def _determinize_fst(fst: kaldifst.StdVectorFst) -> None:
    """Determinize `fst` in place, in the log semiring.

    Raises HybridError if the state count would exceed `MAX_STATES`, or `_MAX_GROWTH_FACTOR` times that of the
    input plus 1000.
    """
    max_states = min(_MAX_GROWTH_FACTOR * fst.num_states + 1000, MAX_STATES)
    advice = "pass the full LM as --big-lm" if is_command_mode() else "rescore the lattices with the full LM"
    message = f"determinizing the graph would exceed {max_states:,} states. Prune the LM, and {advice}."
    if fst.num_states > max_states:
        raise HybridError(message)
    try:
        kaldifst.determinize_star(fst, max_states=max_states, use_log=True)
    except RuntimeError:
        raise HybridError(message) from None


def _add_context(lg: Fst, transition_model: TransitionModel) -> tuple[Fst, np.ndarray]:
    """Return CLG, and the (left, center, right) phone context of each of its input labels.

    The context is all zero for epsilon and disambiguation symbols.
    """
    left_context, right_context = transition_model.tree.context
    context_width = left_context + 1 + right_context
    phone_count = len(transition_model.tree.roots)
    disambiguation_symbols = list(range(phone_count, max(lg.arcs["input"].max(), phone_count) + 1))
    openfst_clg, ilabel_info = kaldifst.compose_context(
        disambiguation_symbols, context_width, left_context, to_kaldifst(lg)
    )
    label_to_context = np.zeros((len(ilabel_info), 3), np.int32)
    for label, phones in enumerate(ilabel_info):
        if len(phones) == context_width and phones[left_context] > 0:
            label_to_context[label, CENTER - left_context : CENTER + right_context + 1] = phones
    clg = from_kaldifst(openfst_clg)
    _log_fst_size("CLG", clg)
    return clg, label_to_context


def _bypass_epsilons(fst: Fst) -> Fst:
    """Merge each epsilon arc that is the only transition out of a state into that state's incoming arcs.

    This bypasses most of the epsilons that replace disambiguation symbols, and never adds an arc.
    """
    arcs = fst.arcs
    out_degrees = np.bincount(arcs["source"], minlength=fst.state_count) + np.isfinite(fst.final_costs)
    sole_epsilon_indices = np.flatnonzero((arcs["input"] == 0) & (out_degrees[arcs["source"]] == 1))
    state_to_epsilon = np.full(fst.state_count, -1)
    state_to_epsilon[arcs["source"][sole_epsilon_indices]] = sole_epsilon_indices
    next_indices = state_to_epsilon[arcs["target"]]
    next_arcs = arcs[next_indices]
    can_merge = (next_indices >= 0) & ((arcs["output"] == 0) | (next_arcs["output"] == 0))
    merged_arcs = arcs.copy()
    merged_arcs["target"][can_merge] = next_arcs["target"][can_merge]
    for name in ("output", "cost"):
        merged_arcs[name][can_merge] += next_arcs[name][can_merge]
    return fst.with_arcs(merged_arcs)


def _log_fst_size(name: str, fst: Fst) -> None:
    log.info("%s has %d states and %d arcs", name, fst.state_count, len(fst.arcs))
