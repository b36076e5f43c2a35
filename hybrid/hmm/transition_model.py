"""The transition model: the context-dependent HMMs, and the transition ids of graphs and alignments."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import numpy as np

from hybrid.core.hashing import hash_values
from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.hmm.tree import CENTER, LEAF, DecisionTree

# three_state: three left-to-right states with self-loops.
# chain: one state, whose self-loop has a different pdf from its first frame.
# ctc: the phone's state, followed by an optional blank state. Silence has the blank pdf in both.
Topology = Literal["three_state", "chain", "ctc"]

STATES_PER_PHONE = 3
SUBSAMPLING_FACTOR = 3
BLANK_PDF = 0  # the CTC blank, which is also the pdf of silence
_INITIAL_SELF_LOOP_PROBABILITY = 0.75
_PRIOR_FRAMES = 5  # the weight of the initial probability in re-estimation


def is_state_entry(transition_ids: np.ndarray) -> np.ndarray:
    """Return the mask of the `transition_ids` that label a state's first frame and not its self-loop."""
    return transition_ids % 2 == 0


def get_self_loop_id(entry_transition_ids: np.ndarray) -> np.ndarray:
    """Return the self-loop transition id of the state that each of `entry_transition_ids` enters."""
    return entry_transition_ids - 1


@dataclass(frozen=True)
class TransitionModel:
    """Left-to-right phone HMMs, with the mapping from transition ids to phones, HMM states and pdfs.

    A tied state is a (phone, hmm_state, leaf) triple. As in Kaldi, tied state n has two transition ids:
    2n + 2 labels its first frame, and 2n + 1 its self-loop. Transition id 0 is epsilon.

    Attributes:
        phones: The phone names of the lang, for detecting an incompatible lang.
        tree: The decision tree that ties the states.
        self_loop_probabilities: The self-loop probability of each leaf.
        topology: The HMM topology of all phones.
    """

    phones: tuple[str, ...]
    tree: DecisionTree
    self_loop_probabilities: np.ndarray
    topology: Topology = "three_state"

    @classmethod
    def from_tree(
        cls, phones: tuple[str, ...], tree: DecisionTree, topology: Topology = "three_state"
    ) -> Self:
        """Return a model of `phones` and `tree` with the initial, untrained self-loop probabilities."""
        probabilities = np.full(tree.pdf_count, _INITIAL_SELF_LOOP_PROBABILITY, np.float32)
        return cls(phones, tree, probabilities, topology)

    @classmethod
    def from_ctc_topology(cls, phones: tuple[str, ...], base_indices: np.ndarray) -> Self:
        """Return a context-independent CTC model of `phones`. `base_indices` maps phone ids to pdfs."""
        tree = DecisionTree(
            roots=np.column_stack([base_indices, np.full(len(base_indices), BLANK_PDF)]),
            columns=np.full(len(phones), LEAF),
            sets=np.zeros((len(phones), 0), bool),
            children=np.zeros(len(phones), np.int64),
        )
        return cls.from_tree(phones, tree, "ctc")

    @property
    def subsampling_factor(self) -> int:
        """The number of input frames per transition."""
        return 1 if self.topology == "three_state" else SUBSAMPLING_FACTOR

    @property
    def pdf_count(self) -> int:
        """The number of pdfs. Leaf n has pdf n; a chain model's self-loop pdfs follow those of all leaves."""
        return self.tree.pdf_count * (2 if self.topology == "chain" else 1)

    @property
    def states_per_phone(self) -> int:
        """The number of HMM states of each phone."""
        return self.tree.roots.shape[1]

    @cached_property
    def tied_states(self) -> np.ndarray:
        """The sorted (phone, hmm_state, leaf) triples, of shape (tied_states, 3)."""
        return self.tree.enumerate_tied_states()

    @cached_property
    def _transition_id_table(self) -> np.ndarray:
        """The phone, HMM state and pdf of each transition id, of shape (3, transition_ids)."""
        rows = np.vstack([[0, 0, -1], np.repeat(self.tied_states, 2, axis=0)])
        rows[1::2, 2] += self.pdf_count - self.tree.pdf_count  # the offset of a chain model's self-loop pdfs
        return rows.T.astype(np.int32, order="C")

    @property
    def transition_id_to_phone(self) -> np.ndarray:
        """The phone id of each transition id, and 0 for epsilon."""
        return self._transition_id_table[0]

    @property
    def transition_id_to_hmm_state(self) -> np.ndarray:
        """The index of each transition id's HMM state within its phone."""
        return self._transition_id_table[1]

    @property
    def transition_id_to_pdf(self) -> np.ndarray:
        """The pdf of each transition id, and -1 for epsilon."""
        return self._transition_id_table[2]

    def is_silence(self, transition_ids: np.ndarray, silence_phone: int) -> np.ndarray:
        """Return the mask of the `transition_ids` that belong to `silence_phone` or, for CTC, to blank."""
        if self.topology == "ctc":
            return self.transition_id_to_pdf[transition_ids] == BLANK_PDF
        return self.transition_id_to_phone[transition_ids] == silence_phone

    @cached_property
    def transition_costs(self) -> np.ndarray:
        """The negative log probability of each transition id. A state's entry carries its exit cost."""
        if self.topology != "three_state":  # the network models the durations
            return np.zeros(len(self.transition_id_to_pdf), np.float32)
        loop_probabilities = self.self_loop_probabilities[self.tied_states[:, 2]]
        probabilities = np.append(1, np.column_stack([loop_probabilities, 1 - loop_probabilities]))
        return -np.log(probabilities).astype(np.float32)

    @cached_property
    def signature(self) -> str:
        """A hash of the phones, topology and tree, which together define the transition ids and pdfs."""
        tree_bytes = [array.astype("<i4").tobytes() for array in vars(self.tree).values()]
        return hash_values(self.phones, self.topology, tree_bytes)

    def get_entry_transition_ids(self, phone_contexts: np.ndarray) -> np.ndarray:
        """Return the (n, states_per_phone) ids that enter the HMM states of `phone_contexts` (n, 3)."""
        phone_count = len(self.tree.roots)
        context_keys = np.ravel_multi_index(tuple(phone_contexts.T), (phone_count,) * 3)
        _, first_rows, row_to_unique = np.unique(context_keys, return_index=True, return_inverse=True)
        unique_contexts = np.repeat(phone_contexts[first_rows], self.states_per_phone, axis=0)
        hmm_states = np.tile(np.arange(self.states_per_phone), len(first_rows))
        leaves = self.tree.compute_pdfs(unique_contexts, hmm_states)

        key_shape = (phone_count, self.states_per_phone, self.tree.pdf_count)
        tied_state_keys = np.ravel_multi_index(tuple(self.tied_states.T), key_shape)
        query_keys = np.ravel_multi_index((unique_contexts[:, CENTER], hmm_states, leaves), key_shape)
        entry_ids = 2 * np.searchsorted(tied_state_keys, query_keys) + 2
        return entry_ids.astype(np.int32).reshape(-1, self.states_per_phone)[row_to_unique]

    def with_estimated_transitions(self, transition_ids: np.ndarray) -> Self:
        """Return a copy with smoothed self-loop probabilities estimated from aligned `transition_ids`."""
        pdfs = self.transition_id_to_pdf[transition_ids]
        leaf_count = self.tree.pdf_count
        self_loop_counts = np.bincount(pdfs, weights=~is_state_entry(transition_ids), minlength=leaf_count)
        self_loop_counts = self_loop_counts + _PRIOR_FRAMES * _INITIAL_SELF_LOOP_PROBABILITY
        frame_counts = np.bincount(pdfs, minlength=leaf_count) + _PRIOR_FRAMES
        return replace(self, self_loop_probabilities=(self_loop_counts / frame_counts).astype(np.float32))

    def save(self, directory: Path) -> None:
        """Write `hmm.json` and `hmm.safetensors` into `directory`."""
        save_header(directory / "hmm.json", phones=self.phones, topology=self.topology)
        tensors = vars(self.tree) | {"loop_probabilities": self.self_loop_probabilities}
        save_tensors(directory / "hmm.safetensors", tensors)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the transition model and the tree from the model `directory`."""
        header = load_header(directory / "hmm.json")
        tensors = load_tensors(directory / "hmm.safetensors")
        probabilities = tensors.pop("loop_probabilities")
        return cls(tuple(header["phones"]), DecisionTree(**tensors), probabilities, header["topology"])
