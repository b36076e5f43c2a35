"""The phonetic decision tree, which maps an HMM state in its phone context to a pdf."""

from dataclasses import dataclass
from typing import Self

import numpy as np

LEFT, CENTER, RIGHT = range(3)  # the positions in a phone context
LEAF = -1


@dataclass(frozen=True)
class DecisionTree:
    """Binary trees whose internal nodes ask whether the phone at one context position is in a set.

    The field names are keys of `hmm.safetensors`.

    Attributes:
        roots: The root node of each HMM state, of shape (phones, states_per_phone).
        columns: For each node, the context position that its question tests, or LEAF.
        sets: For each node, the mask of the phones that answer yes, of shape (nodes, phones).
        children: For each node, its "no" child. The "yes" child has the next index.
    """

    roots: np.ndarray
    columns: np.ndarray
    sets: np.ndarray
    children: np.ndarray

    @classmethod
    def from_monophones(cls, base_indices: np.ndarray, states_per_phone: int) -> Self:
        """Return a tree without questions. Phone ids with equal `base_indices` share their pdfs."""
        node_count = (base_indices.max() + 1) * states_per_phone
        return cls(
            roots=base_indices[:, None] * states_per_phone + np.arange(states_per_phone),
            columns=np.full(node_count, LEAF),
            sets=np.zeros((node_count, len(base_indices)), bool),
            children=np.zeros(node_count, np.int64),
        )

    @property
    def pdf_count(self) -> int:
        """The number of leaves."""
        return int((self.columns == LEAF).sum())

    @property
    def context(self) -> tuple[int, int]:
        """The numbers of left and right context phones that the questions test, each 0 or 1."""
        return int(LEFT in self.columns), int(RIGHT in self.columns)

    @property
    def leaf_pdfs(self) -> np.ndarray:
        """The pdf of each node. Only the values at leaves are meaningful."""
        return np.cumsum(self.columns == LEAF) - 1

    def compute_pdfs(self, phone_contexts: np.ndarray, hmm_states: np.ndarray) -> np.ndarray:
        """Return the pdf for each row of `phone_contexts` (n, 3) and element of `hmm_states` (n,)."""
        nodes = self.roots[phone_contexts[:, CENTER], hmm_states]
        pending_rows = np.flatnonzero(self.columns[nodes] != LEAF)
        while len(pending_rows):
            parents = nodes[pending_rows]
            answers = self.sets[parents, phone_contexts[pending_rows, self.columns[parents]]]
            nodes[pending_rows] = self.children[parents] + answers
            pending_rows = pending_rows[self.columns[nodes[pending_rows]] != LEAF]
        return self.leaf_pdfs[nodes]

    def enumerate_tied_states(self) -> np.ndarray:
        """Return the sorted (phone, hmm_state, pdf) rows that are reachable in any context, for phone > 0."""
        frontier = np.array(
            [(phone, hmm_state, root) for (phone, hmm_state), root in np.ndenumerate(self.roots) if phone]
        )
        leaf_rows = []
        while len(frontier):
            is_leaf = self.columns[frontier[:, 2]] == LEAF
            leaf_rows.append(frontier[is_leaf])
            phones, hmm_states, nodes = frontier[~is_leaf].T
            tests_neighbor = self.columns[nodes] != CENTER  # then both answers are possible
            branches = []
            for answer in (False, True):
                is_reachable = tests_neighbor | (self.sets[nodes, phones] == answer)
                child_rows = np.column_stack([phones, hmm_states, self.children[nodes] + answer])
                branches.append(child_rows[is_reachable])
            frontier = np.concatenate(branches)
        tied_states = np.concatenate(leaf_rows)
        tied_states[:, 2] = self.leaf_pdfs[tied_states[:, 2]]
        return np.unique(tied_states, axis=0)
