"""Tests of the k2 backend. Those that run k2 need K2_PYTHON, the path that utils/install_k2.sh prints."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.graph import k2_fsa
from hybrid.graph.decoding_graph import compile_graph
from hybrid.graph.fst import Fst, make_arcs
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY, build_graph
from hybrid.graph.k2_fsa import FINAL_LABEL, to_k2
from hybrid.graph.training_graphs import compile_training_graphs
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.search import k2_engine
from hybrid.search.beam_search import BeamSearch
from hybrid.search.k2_engine import K2Engine
from hybrid.search.token_passing import BeamSearchConfig
from hybrid.steps.export import k2
from tests.oracles import enumerate_fst_paths, enumerate_lattice_paths, make_random_fst, make_random_hmm

PDF_COUNT = 6
UNPRUNED_CONFIG = BeamSearchConfig(0.5, 1000.0, 0.0, 10**6, 0)
LEXICON = [
    Pronunciation("to", ("t", "u"), 1),
    Pronunciation("two", ("t", "u"), 1),
    Pronunciation("tea", ("t",), 1),
    Pronunciation("a", ("u",), 1),
    Pronunciation("a", ("e", "u"), 0.4),
]
LANG = Lang.build(LEXICON, {})
SENTENCES = [line.split() for line in ("a tea", "two a tea", "to a", "a a two", "tea tea", "a tea to")]


@pytest.fixture(scope="module")
def k2_python():
    if not os.environ.get("K2_PYTHON"):
        pytest.skip("K2_PYTHON is not set")
    return os.environ["K2_PYTHON"]


@pytest.fixture(scope="module")
def engine(k2_python):
    with K2Engine(k2_python, "cpu") as started_engine:
        yield started_engine


@pytest.fixture(scope="module")
def transition_model():
    return make_random_hmm(np.random.default_rng(0), LANG.phones, 40)


def compile_fst(fst):
    return compile_graph(fst, np.arange(-1, PDF_COUNT))


def make_fst_and_scores(seed, state_count, frame_count):
    rng = np.random.default_rng(seed)
    fst = make_random_fst(rng, state_count, PDF_COUNT)
    return fst, rng.normal(-5, 2, (frame_count, PDF_COUNT)).astype(np.float32)


def run_beam_search(graph, config, scores):
    search = BeamSearch.get_thread_local()
    search.init_decoding(graph, config)
    search.advance_decoding(scores)
    return search


def assert_same_paths(actual_paths, expected_paths):
    actual = sorted((labels, words, cost) for cost, labels, words in actual_paths)
    expected = sorted((labels, words, cost) for cost, labels, words in expected_paths)
    assert [path[:2] for path in actual] == [path[:2] for path in expected]
    assert [path[2] for path in actual] == pytest.approx([path[2] for path in expected], abs=2e-3)


def assert_valid_lattice(lattice, frame_count):
    arcs, state_frames = lattice
    assert (arcs["source"] < arcs["target"]).all()
    assert (np.diff(arcs["target"]) >= 0).all()
    assert set(arcs["source"]) == set(range(len(state_frames) - 1))
    assert set(arcs["target"]) == set(range(1, len(state_frames)))
    arc_durations = state_frames[arcs["target"]] - state_frames[arcs["source"]]
    np.testing.assert_array_equal(arc_durations, arcs["tid"] > 0)
    assert (state_frames[0], state_frames[-1]) == (0, frame_count)


def enumerate_k2_paths(fsa, frame_costs):
    """Like `enumerate_fst_paths`, with k2's conventions: start in state 0, and end with label -1."""
    arcs = fsa.arcs[:, :3].tolist()
    scores = fsa.arcs[:, 3].view(np.float32).tolist()
    aux_labels = fsa.get_aux_labels()

    def extend_path(state, cost, labels, prefix_words):
        for arc_index in np.flatnonzero(fsa.arcs[:, 0] == state):
            _, target, label = arcs[arc_index]
            words = (*prefix_words, *aux_labels[arc_index].tolist())
            if label == FINAL_LABEL and len(labels) == len(frame_costs):
                assert target == fsa.arcs[:, :2].max()
                assert words[-1] == FINAL_LABEL
                yield cost - scores[arc_index], labels, words[:-1]
            elif label != FINAL_LABEL and len(labels) < len(frame_costs):
                arc_cost = float(frame_costs[len(labels), label - 1]) - scores[arc_index]
                yield from extend_path(target, cost + arc_cost, (*labels, label), words)

    return list(extend_path(0, 0.0, (), ()))


def make_backoff_graph(word_count):
    """Return a graph with one history state per word, each with a backoff arc to the unigram state 0."""
    states = np.arange(1, word_count + 1)
    arcs = np.concatenate([make_arcs(0, states, 1, states), make_arcs(states, 0)])
    return compile_fst(Fst(arcs, np.zeros(word_count + 1)))


@pytest.mark.parametrize("seed", range(30))
def test_to_k2_preserves_paths_words_and_costs(seed):
    fst, scores = make_fst_and_scores(seed, state_count=6, frame_count=seed % 4)
    fsa = to_k2(compile_fst(fst))
    assert 0 not in fsa.arcs[:, 2]
    assert_same_paths(enumerate_k2_paths(fsa, -scores), enumerate_fst_paths(fst, -scores))


def test_to_k2_does_not_copy_unigram_arcs_for_each_backoff():
    assert len(to_k2(make_backoff_graph(1000)).arcs) < 6000


def test_to_k2_rejects_graph_with_too_many_epsilon_paths(monkeypatch):
    monkeypatch.setattr(k2_fsa, "_MAX_FOLDED_ARCS", 100)
    with pytest.raises(HybridError, match="too many epsilon paths"):
        to_k2(make_backoff_graph(1000))


def test_to_k2_omits_states_of_other_training_graphs(transition_model):
    transcripts = [LANG.words_to_ids(words) for words in SENTENCES]
    batched_graph = compile_training_graphs(transcripts, LANG, transition_model)[0]
    single_graph = compile_training_graphs(transcripts[:1], LANG, transition_model)[0]
    assert len(to_k2(batched_graph).arcs) == len(to_k2(single_graph).arcs)


@pytest.mark.parametrize("seed", range(30))
def test_engine_best_path_matches_beam_search(engine, seed):
    fst, scores = make_fst_and_scores(seed, state_count=30, frame_count=25)
    if seed % 5 == 0:
        fst.final_costs[:] = np.inf
    graph = compile_fst(fst)
    search = run_beam_search(graph, UNPRUNED_CONFIG, scores)
    lattice = engine.decode_lattice(graph, UNPRUNED_CONFIG, scores)
    assert_valid_lattice(lattice, len(scores))
    expected_paths = enumerate_lattice_paths(search.get_raw_lattice(), 2)
    assert_same_paths(enumerate_lattice_paths(lattice, 2), expected_paths)
    complete_lattice = engine.decode_lattice(graph, UNPRUNED_CONFIG, scores, partial=False)
    assert (complete_lattice is not None) == search.reached_final


@pytest.mark.parametrize("seed", range(30))
def test_engine_lattice_has_each_path_within_beam_once(engine, seed):
    fst, scores = make_fst_and_scores(seed, state_count=6, frame_count=4)
    all_paths = enumerate_fst_paths(fst, -0.5 * scores)
    config = UNPRUNED_CONFIG._replace(lattice_beam=3.0)
    lattice = engine.decode_lattice(compile_fst(fst), config, scores, partial=False)
    assert (lattice is not None) == bool(all_paths)
    if all_paths:
        assert_valid_lattice(lattice, len(scores))
        cutoff = all_paths[0][0] + 3
        assert_same_paths(
            [path for path in enumerate_lattice_paths(lattice, 2) if path[0] < cutoff],
            [path for path in all_paths if path[0] < cutoff],
        )


@pytest.mark.parametrize(("max_active", "min_active"), [(1, 200), (50, 50), (10**12, 0)])
def test_engine_lattice_is_valid_with_extreme_active_state_limits(engine, max_active, min_active):
    fst, scores = make_fst_and_scores(0, state_count=200, frame_count=300)
    config = BeamSearchConfig(1.0, 6.0, 2.0, max_active, min_active)
    assert_valid_lattice(engine.decode_lattice(compile_fst(fst), config, scores), len(scores))


def test_engine_alignments_from_concurrent_threads_match_beam_search(engine, transition_model):
    transcripts = [LANG.words_to_ids(words) for words in (*SENTENCES, [])]
    graphs = compile_training_graphs(transcripts, LANG, transition_model)
    scores = np.random.default_rng(0).normal(-5, 2, (40, transition_model.tree.pdf_count)).astype(np.float32)

    def align_graph(graph):
        return engine.decode_lattice(graph, UNPRUNED_CONFIG, scores, partial=False)

    with ThreadPoolExecutor(3) as executor:
        lattices = list(executor.map(align_graph, graphs))
    for graph, lattice in zip(graphs, lattices, strict=True):
        assert_valid_lattice(lattice, len(scores))
        expected_lattice = run_beam_search(graph, UNPRUNED_CONFIG, scores).get_raw_lattice()
        assert_same_paths(enumerate_lattice_paths(lattice), enumerate_lattice_paths(expected_lattice))
    assert engine.decode_lattice(graphs[1], UNPRUNED_CONFIG, scores[:5], partial=False) is None
    assert_valid_lattice(engine.decode_lattice(graphs[1], UNPRUNED_CONFIG, scores[:5]), 5)


def test_engine_caches_converted_graph(engine, monkeypatch):
    converted_graphs = []

    def record_conversion(graph):
        converted_graphs.append(graph)
        return to_k2(graph)

    monkeypatch.setattr(k2_engine, "to_k2", record_conversion)
    graph = make_backoff_graph(3)
    for frame_count in (2, 3):
        assert engine.decode_lattice(graph, UNPRUNED_CONFIG, np.zeros((frame_count, PDF_COUNT)))
    assert len(converted_graphs) == 1


def test_engine_returns_none_if_no_path_survives(engine):
    single_frame_fst = Fst(make_arcs(0, 1, 1), np.zeros(2))
    empty_fst = Fst(make_arcs(0, 1), np.full(2, np.inf))
    for fst, frame_count in ((single_frame_fst, 3), (single_frame_fst, 0), (empty_fst, 3)):
        scores = np.zeros((frame_count, PDF_COUNT))
        assert engine.decode_lattice(compile_fst(fst), UNPRUNED_CONFIG, scores) is None


def test_engine_rejects_invalid_scores(engine):
    graph = compile_fst(Fst(make_arcs(0, 0, PDF_COUNT), np.zeros(1)))
    with pytest.raises(HybridError, match="finite"):
        engine.decode_lattice(graph, UNPRUNED_CONFIG, np.full((2, PDF_COUNT), np.nan))
    with pytest.raises(HybridError, match="needs 6 pdfs and the scores have 5"):
        engine.decode_lattice(graph, UNPRUNED_CONFIG, np.zeros((2, PDF_COUNT - 1)))


@pytest.mark.parametrize("executable", ["no-such-python", "true"])
def test_engine_reports_invalid_interpreter(executable):
    with pytest.raises(HybridError, match=f"{executable}.*install_k2.sh"), K2Engine(executable, "cpu"):
        pass


@pytest.mark.skipif(bool(importlib.util.find_spec("k2")), reason="k2 is installed in this interpreter")
def test_engine_reports_missing_k2_module():
    with pytest.raises(HybridError, match=r"No module named 'k2'.*install_k2") as error, K2Engine("", "cpu"):
        pass
    assert sys.executable in str(error.value)


def test_engine_reports_unsupported_device(k2_python):
    message = "'abacus', but this k2 build supports: cpu"
    with pytest.raises(HybridError, match=message), K2Engine(k2_python, "abacus"):
        pass


def test_engine_reports_killed_worker(k2_python):
    with K2Engine(k2_python, "cpu") as killed_engine:
        killed_engine._worker.kill()
        for _ in range(2):
            with pytest.raises(HybridError, match="worker stopped: signal 9"):
                killed_engine.decode_lattice(make_backoff_graph(3), UNPRUNED_CONFIG, np.zeros((2, PDF_COUNT)))


def test_exported_graph_decodes_in_k2_with_documented_code(k2_python, transition_model, tmp_path):
    hclg = build_graph(LANG, train_kneser_ney(SENTENCES, LANG.words, 3), transition_model)
    graph = hclg.graph
    model_directory = tmp_path / "model"
    output_directory = tmp_path / "k2"
    hclg.save(model_directory)
    k2.export_k2(model_directory, output_directory)
    scores = np.random.default_rng(0).normal(-5, 4, (60, transition_model.tree.pdf_count)).astype(np.float32)
    np.save(output_directory / "scores.npy", np.pad(scores, ((0, 0), (1, 0))))
    documented_code = textwrap.dedent(k2.__doc__.split("\n\n")[1])
    script = f"""import k2, numpy, torch
{documented_code}
assert "ArcSorted" in fsa.properties_str and "EpsilonFree" in fsa.properties_str
dense = k2.DenseFsaVec(torch.from_numpy(numpy.load("scores.npy"))[None], torch.IntTensor([[0, 0, 60]]))
best = k2.shortest_path(k2.intersect_dense_pruned(k2.create_fsa_vec([fsa]), dense, 1000, 5, 0, 10**6), True)
print([-best.scores.sum().item(), best.aux_labels.values.tolist()])
"""
    process = subprocess.run([k2_python, "-c", script], cwd=output_directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    cost, words = json.loads(process.stdout)
    search = run_beam_search(graph, UNPRUNED_CONFIG._replace(acoustic_scale=1.0), scores)
    [(expected_cost, _, expected_words)] = enumerate_lattice_paths(search.get_raw_lattice())
    assert expected_words
    assert words == [*expected_words, FINAL_LABEL]
    assert cost == pytest.approx(expected_cost, abs=1e-2)
    expected_symbols = (model_directory / GRAPH_DIRECTORY / "words.txt").read_text()
    assert (output_directory / "words.txt").read_text() == expected_symbols
