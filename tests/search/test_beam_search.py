"""Tests of the beam search against brute-force enumeration and unpruned Viterbi decoding."""

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.graph.decoding_graph import compile_graph
from hybrid.graph.fst import Fst, make_arcs
from hybrid.search.beam_search import BeamSearch
from hybrid.search.token_passing import BeamSearchConfig
from tests.oracles import enumerate_fst_paths, enumerate_lattice_paths, make_random_fst, run_viterbi

PDF_COUNT = 6
UNPRUNED_CONFIG = BeamSearchConfig(1.0, 1000.0, 0.0, 10**6, 0)


def run_search(fst, scores, config, chunk_size=10**6, token_capacity=1 << 20):
    search = BeamSearch(token_capacity)
    search.init_decoding(compile_graph(fst, np.arange(-1, PDF_COUNT)), config)
    for start in range(0, len(scores), chunk_size):
        search.advance_decoding(scores[start : start + chunk_size])
    return search


def make_fst_and_scores(seed, state_count, frame_count):
    rng = np.random.default_rng(seed)
    fst = make_random_fst(rng, state_count, PDF_COUNT)
    return fst, rng.normal(-5, 2, (frame_count, PDF_COUNT)).astype(np.float32)


def make_branching_fst(entry_costs, final_costs):
    """Return an FST in which word n leads from the start to state n, which has a self-loop."""
    states = np.arange(1, len(entry_costs) + 1)
    entry_arcs = make_arcs(0, states, 1, states, np.array(entry_costs))
    self_loops = make_arcs(states, states, 1)
    return Fst(np.concatenate([entry_arcs, self_loops]), np.array([np.inf, *final_costs], np.float32))


@pytest.mark.parametrize("seed", range(30))
def test_best_path_matches_unpruned_viterbi(seed):
    fst, scores = make_fst_and_scores(seed, state_count=30, frame_count=25)
    expected_cost, expected_words = run_viterbi(fst, -0.5 * scores)
    search = run_search(fst, scores, UNPRUNED_CONFIG._replace(acoustic_scale=0.5))
    assert search.reached_final == np.isfinite(expected_cost)
    if search.reached_final:
        assert tuple(search.get_best_path().words) == expected_words
        best_cost, _, _ = enumerate_lattice_paths(search.get_raw_lattice(), lm_weight=2)[0]
        assert best_cost == pytest.approx(expected_cost, abs=1e-3)


@pytest.mark.parametrize("seed", range(30))
def test_raw_lattice_has_each_path_within_beam_once_and_no_redundant_arc(seed):
    fst, scores = make_fst_and_scores(seed, state_count=6, frame_count=4)
    all_paths = enumerate_fst_paths(fst, -scores)
    search = run_search(fst, scores, UNPRUNED_CONFIG._replace(lattice_beam=3.0))
    assert search.reached_final == bool(all_paths)
    if all_paths:
        lattice = search.get_raw_lattice()
        cutoff = all_paths[0][0] + 3
        expected = [path for path in all_paths if path[0] < cutoff]
        actual = [path for path in enumerate_lattice_paths(lattice) if path[0] < cutoff]
        assert sorted(path[1:] for path in actual) == sorted(path[1:] for path in expected)
        assert [path[0] for path in actual] == pytest.approx([path[0] for path in expected], abs=1e-3)
        for arc_index in range(len(lattice.arcs)):
            reduced_lattice = lattice._replace(arcs=np.delete(lattice.arcs, arc_index))
            assert sum(path[0] < cutoff for path in enumerate_lattice_paths(reduced_lattice)) < len(expected)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("lattice_beam", [0.0, 2.0])
def test_search_result_is_independent_of_chunk_size_and_token_capacity(seed, lattice_beam):
    fst, scores = make_fst_and_scores(seed, state_count=400, frame_count=5000)
    config = BeamSearchConfig(1.0, 9.0, lattice_beam, 150, 20)
    unchunked = run_search(fst, scores, config)
    chunked = run_search(fst, scores, config, chunk_size=37, token_capacity=1024)
    assert len(chunked.store.tokens) < unchunked.store.frame_offsets[5001]
    np.testing.assert_array_equal(chunked.get_best_path().tids, unchunked.get_best_path().tids)
    fields = ["tid", "word", "acoustic"]
    np.testing.assert_array_equal(
        np.sort(chunked.get_raw_lattice().arcs[fields]), np.sort(unchunked.get_raw_lattice().arcs[fields])
    )


@pytest.mark.parametrize(
    ("beam", "max_active", "min_active", "expected_word"),
    [(9, 9, 0, 4), (2.5, 9, 0, 3), (9, 2, 0, 2), (2.0, 9, 4, 4)],
)
def test_beam_and_max_active_prune_high_cost_tokens(beam, max_active, min_active, expected_word):
    fst = make_branching_fst(entry_costs=[0, 1, 2, 3], final_costs=[30, 20, 10, 0])
    config = BeamSearchConfig(1.0, float(beam), 0.0, max_active, min_active)
    search = run_search(fst, np.zeros((3, PDF_COUNT)), config)
    assert search.get_best_path().words.tolist() == [expected_word]


def test_raw_lattice_is_partial_if_no_final_state_is_reached():
    fst = make_branching_fst([1, 0], [np.inf, np.inf])
    search = run_search(fst, np.zeros((2, PDF_COUNT)), UNPRUNED_CONFIG)
    assert not search.reached_final
    assert enumerate_lattice_paths(search.get_raw_lattice()) == [(0, (1, 1), (2,))]


def test_search_has_no_active_tokens_if_input_is_longer_than_all_paths():
    fst = Fst(make_arcs(0, 1, 1), np.zeros(2))
    assert not run_search(fst, np.zeros((3, PDF_COUNT)), UNPRUNED_CONFIG).has_active_tokens


def test_search_rejects_nan_scores():
    with pytest.raises(HybridError, match="finite"):
        run_search(make_branching_fst([0], [0]), np.full((2, PDF_COUNT), np.nan), UNPRUNED_CONFIG)
