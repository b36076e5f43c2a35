"""Tests of determinization, n-best lists, rescoring, oracle paths and MBR against path enumeration."""

import itertools

import numpy as np
import pytest

from hybrid.lattice.concat_split import concatenate_lattices, split_lattice
from hybrid.lattice.determinize import determinize_lattice
from hybrid.lattice.forward_backward import LatticeScales, get_path_words
from hybrid.lattice.mbr import decode_mbr
from hybrid.lattice.nbest import iterate_nbest, make_nbest_lattice
from hybrid.lattice.ngram_rescoring import NgramRescorer
from hybrid.lattice.oracle import find_oracle_path
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.scoring.wer import count_edits
from hybrid.search.raw_lattice import LATTICE_ARC_DTYPE, Lattice
from tests.oracles import compute_sentence_log_prob, enumerate_lattice_paths, make_random_lattice

SCALES = LatticeScales(2.0)
parametrize_seed = pytest.mark.parametrize("seed", range(12))


def collect_hypotheses(compact_lattice):
    """Map each word sequence to its (cost, tids), best first. Assert that each has exactly one path."""
    lattice = compact_lattice.lattice
    nbest = list(iterate_nbest(lattice, SCALES))
    hypotheses = {}
    for cost, path in nbest:
        _, tids = compact_lattice.arc_tids.gather_rows(path)
        hypotheses[tuple(get_path_words(lattice, path))] = cost, tuple(tids)
    expected_costs = [cost for cost, _, _ in enumerate_lattice_paths(lattice, SCALES.lm_weight)]
    assert [cost for cost, _ in nbest] == pytest.approx(expected_costs, abs=1e-4)
    assert len(hypotheses) == len(nbest)
    return hypotheses


def compute_best_costs(lattice):
    """Map each word sequence of a raw lattice to the cost of its best path."""
    return {words: cost for cost, _, words in reversed(enumerate_lattice_paths(lattice, SCALES.lm_weight))}


def compute_edit_distance(reference, hypothesis):
    return sum(count_edits([str(word) for word in reference], [str(word) for word in hypothesis]))


def make_parallel_lattice(sentence_probabilities):
    """Return a lattice with one disjoint path for each sentence."""
    arcs = []
    next_state = 1
    final_state = 1 + sum(map(len, sentence_probabilities))
    for words, probability in sentence_probabilities.items():
        states = [0, *range(next_state, next_state + len(words)), final_state]
        costs = [-np.log(probability), *[0] * len(words)]
        for (source, target), word, cost in zip(itertools.pairwise(states), [*words, 0], costs, strict=True):
            arcs.append((source, target, 0, word, cost, 0))
        next_state += len(words)
    sorted_arcs = np.sort(np.array(arcs, LATTICE_ARC_DTYPE), order="target")
    return Lattice(sorted_arcs, np.zeros(final_state + 1, np.int32))


@parametrize_seed
@pytest.mark.parametrize("beam", [0, 1.5, 100])
def test_determinize_keeps_best_path_of_each_sentence_within_beam(seed, beam):
    lattice = make_random_lattice(seed)
    expected_costs = compute_best_costs(lattice)
    best_cost = min(expected_costs.values())
    raw_paths = enumerate_lattice_paths(lattice, SCALES.lm_weight)
    alignment_costs = {(tids, words): cost for cost, tids, words in reversed(raw_paths)}

    actual = collect_hypotheses(determinize_lattice(lattice, SCALES, beam))
    assert actual.keys() >= {
        words for words, cost in expected_costs.items() if cost < best_cost + beam - 1e-4
    }
    assert min(actual.values())[0] == pytest.approx(best_cost, abs=1e-4)
    for words, (cost, tids) in actual.items():
        assert cost == pytest.approx(expected_costs[words], abs=1e-4)
        assert alignment_costs[tids, words] == pytest.approx(cost, abs=1e-4)


@parametrize_seed
def test_determinize_keeps_best_path_under_any_memory_limit(seed):
    lattice = make_random_lattice(seed)
    best_cost = min(compute_best_costs(lattice).values())
    results = [
        collect_hypotheses(determinize_lattice(lattice, SCALES, 100, max_bytes))
        for max_bytes in (1, 1500, 10**9)
    ]
    assert len(results[0]) == 1 <= len(results[1]) <= len(results[2])
    for hypotheses in results:
        assert min(hypotheses.values())[0] == pytest.approx(best_cost, abs=1e-4)


def test_determinize_handles_lattice_without_words():
    lattice = make_parallel_lattice({(): 1.0})
    assert collect_hypotheses(determinize_lattice(lattice, SCALES, 5)) == {(): (0, ())}


@parametrize_seed
def test_oracle_path_has_minimum_edit_distance(seed):
    lattice = make_random_lattice(seed)
    rng = np.random.default_rng(seed)
    for length in (0, 2, 7):
        reference = rng.integers(1, 6, length).astype(np.int32)
        error_count, path, _ = find_oracle_path(lattice, reference, SCALES)
        distances = [compute_edit_distance(reference, words) for words in compute_best_costs(lattice)]
        assert error_count == min(distances)
        assert error_count == compute_edit_distance(reference, get_path_words(lattice, path))


@parametrize_seed
def test_ngram_rescorer_replaces_old_lm_cost_with_new_lm_cost(seed):
    rng = np.random.default_rng(seed)
    vocabulary = ["<eps>", "a", "b", "c", "d"]
    old_lm = train_kneser_ney(rng.choice(vocabulary[1:], (9, 3)).tolist(), "abcd", 2)
    new_lm = train_kneser_ney(rng.choice(vocabulary[1:], (9, 3)).tolist(), "abcd", 4)
    compact_lattice = determinize_lattice(make_random_lattice(seed), SCALES, 100)
    original = collect_hypotheses(compact_lattice)
    rescored = collect_hypotheses(NgramRescorer(old_lm, new_lm, vocabulary)(compact_lattice))
    assert original.keys() == rescored.keys()
    for word_ids, (cost, tids) in original.items():
        words = [vocabulary[word_id] for word_id in word_ids]
        cost_delta = compute_sentence_log_prob(old_lm, words) - compute_sentence_log_prob(new_lm, words)
        assert rescored[word_ids] == (pytest.approx(cost + cost_delta, abs=1e-3), tids)


@parametrize_seed
def test_nbest_lattice_contains_only_selected_paths_with_cost_deltas(seed):
    compact_lattice = determinize_lattice(make_random_lattice(seed), SCALES, 100)
    paths = [path for _, path in itertools.islice(iterate_nbest(compact_lattice.lattice, SCALES), 4)]
    actual = collect_hypotheses(make_nbest_lattice(compact_lattice, paths, np.full(len(paths), 2.0)))
    nbest = itertools.islice(collect_hypotheses(compact_lattice).items(), 4)
    assert actual == {words: (pytest.approx(cost + 2, abs=1e-4), tids) for words, (cost, tids) in nbest}


@parametrize_seed
def test_split_lattice_is_inverted_by_concatenation(seed):
    lattices = [make_random_lattice(seed + 20 * index, frame_count=2) for index in range(3)]
    lattice = concatenate_lattices(lattices, [0, 2, 4])
    arc_offsets, segments = zip(*split_lattice(lattice, target_frame_count=2), strict=True)
    assert len(segments) >= 3
    np.testing.assert_array_equal(concatenate_lattices(segments, [0] * len(segments)).arcs, lattice.arcs)
    assert list(arc_offsets) == np.cumsum([0, *(len(segment.arcs) for segment in segments[:-1])]).tolist()
    assert all(segment.arcs["source"].min() == 0 == segment.state_frames[0] for segment in segments)


def test_mbr_selects_highest_posterior_word_in_each_bin():
    lattice = make_parallel_lattice(
        {(1, 2, 3): 0.4, (1, 4, 3, 7): 0.25, (5, 4, 3, 7): 0.2, (6, 4, 3, 7): 0.15}
    )
    map_hypothesis = decode_mbr(lattice, SCALES, minimize_risk=False)
    assert map_hypothesis.words.tolist() == [1, 2, 3]
    assert map_hypothesis.posteriors == pytest.approx([0.65, 0.4, 1], abs=1e-4)
    mbr_hypothesis = decode_mbr(lattice, SCALES, minimize_risk=True)
    assert mbr_hypothesis.words.tolist() == [1, 4, 3, 7]
    assert mbr_hypothesis.posteriors == pytest.approx([0.65, 0.6, 1, 0.6], abs=1e-4)


def test_mbr_returns_no_words_for_lattice_without_words():
    assert not len(decode_mbr(make_parallel_lattice({(): 1.0}), SCALES, minimize_risk=True).words)
