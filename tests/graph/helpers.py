"""A small lexicon, and a brute-force enumeration of the paths that its graphs must contain."""

import itertools
import math

import numpy as np

from hybrid.graph.hmm_fst import TRANSITION_SCALE
from hybrid.hmm.transition_model import TransitionModel, is_state_entry
from hybrid.hmm.tree import LEFT, RIGHT, DecisionTree
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lang.phones import OPTIONAL_SILENCE
from tests.oracles import enumerate_fst_paths, make_random_hmm

# Homophones, a prefix, and a word with two pronunciations.
LEXICON = [
    Pronunciation("to", ("t", "u")),
    Pronunciation("two", ("t", "u")),
    Pronunciation("tea", ("t",)),
    Pronunciation("a", ("u",)),
    Pronunciation("a", ("e", "u"), 0.4),
]
SILENCE_PROBABILITY = 0.3
LANG = Lang.build(LEXICON, {"two": 5, "to": 1}, silence_probability=SILENCE_PROBABILITY)
SENTENCES = [line.split() for line in ("a tea", "two a tea", "to a", "a a two", "tea tea", "a tea to")]

MONOPHONE = (0, 0)
LEFT_BIPHONE = (1, 0)
TRIPHONE = (1, 1)


def make_transition_model(context):
    """Return a three-state model for LANG whose tree has the (left, right) phone `context`."""
    if context == MONOPHONE:
        tree = DecisionTree.from_monophones(LANG.phones.base_indices, 3)
        model = TransitionModel.from_tree(LANG.phones.names, tree)
    else:
        model = make_random_hmm(np.random.default_rng(0), LANG.phones, leaf_count=90)
        if context == LEFT_BIPHONE:
            model.tree.columns[model.tree.columns == RIGHT] = LEFT
            model = TransitionModel(model.phones, model.tree, model.self_loop_probabilities)
    assert model.tree.context == context
    return model


def enumerate_phone_sequences(words):
    """Yield the phone ids and lexicon cost of each choice of pronunciations and silences for `words`."""
    variants = [[entry for entry in LEXICON if entry.word == word] for word in words]
    for entries in itertools.product(*variants):
        for silences in itertools.product((False, True), repeat=len(words) + 1):
            phone_ids = [OPTIONAL_SILENCE] if silences[0] else []
            for entry, has_silence in zip(entries, silences[1:], strict=True):
                phone_ids.extend(LANG.phones.pronunciations_to_ids([entry.phones]))
                if has_silence:
                    phone_ids.append(OPTIONAL_SILENCE)
            probabilities = [
                SILENCE_PROBABILITY if has_silence else 1 - SILENCE_PROBABILITY for has_silence in silences
            ]
            probabilities += [entry.probability for entry in entries]
            yield phone_ids, -sum(map(math.log, probabilities))


def enumerate_alignments(words, transition_model, frame_count):
    """Yield the transition ids, and the cost without the LM, of each `frame_count`-frame path for `words`."""
    for phone_ids, lexicon_cost in enumerate_phone_sequences(words):
        if not 0 < 3 * len(phone_ids) <= frame_count:
            continue
        padded_phones = [0, *phone_ids, 0]
        contexts = np.array([padded_phones[index : index + 3] for index in range(len(phone_ids))])
        entry_ids = transition_model.get_entry_transition_ids(contexts).ravel()
        loop_count = frame_count - len(entry_ids)
        for loop_states in itertools.combinations_with_replacement(range(len(entry_ids)), loop_count):
            transition_ids = []
            for index, entry_id in enumerate(entry_ids):
                transition_ids += [entry_id, *[entry_id - 1] * loop_states.count(index)]
            pdfs = transition_model.transition_id_to_pdf[transition_ids]
            loop_probs = transition_model.self_loop_probabilities[pdfs]
            transition_probs = np.where(is_state_entry(np.array(transition_ids)), 1 - loop_probs, loop_probs)
            yield tuple(transition_ids), lexicon_cost - TRANSITION_SCALE * np.log(transition_probs).sum()


def compute_min_path_costs(fst, transition_model, frame_count):
    """Return the minimum cost of each (transition ids, words) path of `frame_count` frames in `fst`."""
    paths = enumerate_fst_paths(fst, np.zeros((frame_count, len(transition_model.transition_id_to_pdf))))
    return {
        (transition_ids, tuple(LANG.words[word_id] for word_id in word_ids)): cost
        for cost, transition_ids, word_ids in reversed(paths)
    }
