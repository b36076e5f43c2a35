"""Determinization and the oracle search stay within their limits on large lattices."""

import numpy as np
import pytest

from hybrid.lattice.determinize import determinize_lattice
from hybrid.lattice.forward_backward import LatticeScales, find_best_words
from hybrid.lattice.nbest import iterate_nbest
from hybrid.lattice.oracle import find_oracle_path
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice

SCALES = LatticeScales(1.0)


def make_sausage(word_ids, costs):
    """Return a lattice with one frame per row of `word_ids` (frames, alternatives), and a final epsilon."""
    arcs = np.zeros(word_ids.size + 1, LATTICE_ARC_DTYPE)
    arcs["source"] = np.arange(len(arcs)) // word_ids.shape[1]
    arcs["target"] = arcs["source"] + 1
    arcs["word"][:-1] = word_ids.ravel()
    arcs["graph"][:-1] = costs.ravel()
    arcs["tid"][:-1] = 1
    return Lattice(arcs, np.append(np.arange(len(word_ids) + 1), len(word_ids)).astype(np.int32))


@pytest.mark.parametrize("word_cost", [3.0, 0.0])
def test_determinization_prunes_lattice_whose_first_path_exceeds_limit(monkeypatch, word_cost):
    """A word may start on any frame, so that the first closure is quadratic in the length."""
    lattice = make_sausage(np.tile([0, 1], (300, 1)), np.tile([0, word_cost], (300, 1)))
    monkeypatch.setattr("hybrid.lattice.determinize.MAX_STRING_ENTRIES", 5000)
    result = determinize_lattice(lattice, SCALES, beam=4, max_bytes=5000)
    assert [cost for cost, _ in iterate_nbest(result.lattice, SCALES)] == [0]
    assert result.frame_count == 300


@pytest.mark.parametrize("gap", [0, 300])
def test_banded_oracle_equals_exhaustive_search(monkeypatch, gap):
    """The reference has `gap` words that the lattice lacks, and then lacks as many."""
    rng = np.random.default_rng(0)
    word_ids = rng.integers(1, 200, (1500, 2))
    lattice = make_sausage(word_ids, np.tile([0, 1], (1500, 1)))
    spoken_ids = word_ids[np.arange(1500), (rng.random(1500) < 0.2).astype(int)]
    reference = np.concatenate(
        [spoken_ids[:400], np.full(gap, -1), spoken_ids[400:800], spoken_ids[800 + gap :]]
    )
    error_count, path, _ = find_oracle_path(lattice, reference.astype(np.int32), SCALES)
    assert len(path) == len(find_best_words(lattice, SCALES)) + 1
    monkeypatch.setattr("hybrid.lattice.oracle._MAX_EXHAUSTIVE_WORDS", 10_000)
    assert error_count == find_oracle_path(lattice, reference.astype(np.int32), SCALES)[0] == 2 * gap
