"""L: the lexicon as a WFST from phones to words, with optional silence."""

from collections import Counter

import numpy as np

from hybrid.core.ragged import compute_row_splits
from hybrid.graph.fst import Fst, make_arcs, split_arcs
from hybrid.graph.grammar_fst import get_backoff_label
from hybrid.lang.lang import Lang
from hybrid.lang.phones import OPTIONAL_SILENCE

# Rounding errors would otherwise decide between homophones with equal LM costs. This cost per frequency
# rank favors the more frequent word.
HOMOPHONE_TIE_BREAK_COST = 0.01

_AFTER_WORD_STATE, _BEFORE_WORD_STATE, _FIRST_CHAIN_STATE = range(3)


def make_lexicon_fst(lang: Lang, word_ids: np.ndarray) -> Fst:
    """Return L for the words of `lang` with the ids `word_ids`.

    Input labels from `len(lang.phones)` upward are disambiguation symbols: #0 passes G's back-off label
    through, and the others distinguish homophones. Prefixes need none, because phones are
    word-position-dependent.
    """
    _, pronunciation_ids = lang.variants.gather_rows(word_ids)
    _, phone_ids = lang.pronunciations.gather_rows(pronunciation_ids)
    lengths = lang.pronunciations.lengths[pronunciation_ids]
    disambiguation_ids = _assign_disambiguation_symbols(lang, pronunciation_ids)
    is_homophone = disambiguation_ids > 0
    homophone_ends = compute_row_splits(lengths)[1:][is_homophone]
    input_labels = np.insert(phone_ids, homophone_ends, len(lang.phones) + disambiguation_ids[is_homophone])
    tie_break_costs = HOMOPHONE_TIE_BREAK_COST * np.maximum(disambiguation_ids - 1, 0)
    costs = lang.pronunciation_costs[pronunciation_ids] + tie_break_costs
    word_arcs = make_arcs(
        _BEFORE_WORD_STATE, _AFTER_WORD_STATE, 0, lang.pronunciation_word_ids[pronunciation_ids], costs
    )
    chains = split_arcs(word_arcs, input_labels, lengths + is_homophone, _FIRST_CHAIN_STATE)

    silence_cost, no_silence_cost = lang.silence_costs
    # With an epsilon arc that skips the silence, determinization would copy the first arcs of all words to
    # every word end. A copy of each word's last arc skips it instead.
    no_silence_arcs = chains[chains["target"] == _AFTER_WORD_STATE]
    no_silence_arcs["target"] = _BEFORE_WORD_STATE
    no_silence_arcs["cost"] += no_silence_cost
    start = _FIRST_CHAIN_STATE + len(input_labels) - len(word_arcs)
    silence_arcs = make_arcs(
        np.array([_AFTER_WORD_STATE, start]), _BEFORE_WORD_STATE, OPTIONAL_SILENCE, 0, silence_cost
    )
    no_initial_silence_arc = make_arcs(start, _BEFORE_WORD_STATE, cost=no_silence_cost)
    backoff_loop = make_arcs(
        _BEFORE_WORD_STATE, _BEFORE_WORD_STATE, len(lang.phones), get_backoff_label(lang)
    )
    final_costs = np.full(start + 1, np.inf, np.float32)
    final_costs[_BEFORE_WORD_STATE] = 0
    arcs = np.concatenate([chains, no_silence_arcs, silence_arcs, no_initial_silence_arc, backoff_loop])
    return Fst(arcs, final_costs, start)


def _assign_disambiguation_symbols(lang: Lang, pronunciation_ids: np.ndarray) -> np.ndarray:
    """Return the n of the symbol #n for each of `pronunciation_ids`, or 0 if its phone sequence is unique.

    Homophones are numbered from 1 by descending word frequency.
    """
    phone_keys = [lang.pronunciations[index].tobytes() for index in pronunciation_ids.tolist()]
    next_symbols = {key: count for key, count in Counter(phone_keys).items() if count > 1}
    word_counts = lang.word_counts[lang.pronunciation_word_ids[pronunciation_ids]]
    disambiguation_ids = np.zeros(len(phone_keys), np.int32)
    for index in np.argsort(-word_counts, kind="stable")[::-1].tolist():
        key = phone_keys[index]
        if key in next_symbols:
            disambiguation_ids[index] = next_symbols[key]
            next_symbols[key] -= 1
    return disambiguation_ids
