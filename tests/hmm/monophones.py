"""A small phone set with its monophone transition model."""

from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import DecisionTree
from hybrid.lang.phones import PhoneSet

PHONES = PhoneSet.from_names("amnst")
A, M, N, S, T = (PHONES.symbols.index(f"{name}_I") for name in "amnst")  # word-internal phone ids
MONOPHONE_TREE = DecisionTree.from_monophones(PHONES.base_indices, 3)
MONOPHONE_MODEL = TransitionModel.from_tree(PHONES.names, MONOPHONE_TREE)
