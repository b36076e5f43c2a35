"""Graphs built through hybrid.graph decode planted score matrices."""

import numpy as np
import pytest
import torch

from hybrid import HybridError
from hybrid.decoding import Decoder
from hybrid.graph import Pronunciation, build_ctc_graph, build_graph, load_graph
from hybrid.lm import train_kneser_ney, write_arpa
from tests.stored.make_format_1 import FIXTURE_DIRECTORY

WORDS = ["all", "al", "la"]
LEXICON = [Pronunciation(word, (*word, "|")) for word in WORDS]
LM = train_kneser_ney([WORDS], WORDS, 1)


def plant_scores(frame_tokens, tokens):
    scores = np.full((len(frame_tokens), len(tokens)), -20.0, np.float32)
    scores[np.arange(len(frame_tokens)), [tokens.index(token) for token in frame_tokens]] = 0
    return scores


@pytest.mark.parametrize("tokens", [["_", "a", "l", "|"], ["l", "SIL", "|", "a", "_"]])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_ctc_graph_decodes_any_column_order(tokens, convert):
    decoder = Decoder(build_ctc_graph(LEXICON, LM, tokens, blank_id=tokens.index("_")))
    assert decoder.decode_words(convert(plant_scores("__aal_l|_lla|", tokens))) == ["all", "la"]
    assert decoder.decode_words(convert(plant_scores("alll|", tokens))) == ["al"]  # repeats need a blank


def test_saved_graph_loads_with_its_score_columns(tmp_path):
    tokens = ["l", "|", "a", "_"]
    graph = build_ctc_graph(LEXICON, LM, tokens, blank_id=3)
    graph.save(tmp_path / "saved")
    assert Decoder(load_graph(tmp_path / "saved")).decode_words(plant_scores("l_a|", tokens)) == ["la"]
    with pytest.raises(HybridError, match="not empty"):
        graph.save(tmp_path / "saved")


def test_build_graph_reproduces_graph_of_mkgraph():
    stored = load_graph(FIXTURE_DIRECTORY / "exp/dnn_lfmmi")
    rebuilt = build_graph(stored.lang, FIXTURE_DIRECTORY / "exp/dnn_lfmmi/graph", stored.transition_model)
    scores = np.random.default_rng(0).normal(0, 3, (40, stored.score_dim))
    expected, actual = (Decoder(graph).decode_nbest(scores, 1)[0] for graph in (stored, rebuilt))
    assert actual.words == expected.words != ()
    assert actual.cost == pytest.approx(expected.cost, abs=1e-3)


def test_build_graph_reads_files_and_names_unknown_phone(tmp_path):
    model_directory = str(FIXTURE_DIRECTORY / "exp/tri3")
    write_arpa(str(tmp_path / "lm.arpa"), train_kneser_ney([["BED"]], ["BED"], 1))
    (tmp_path / "lexicon").write_text("bed b e d\n")
    assert "bed" in build_graph(str(tmp_path / "lexicon"), tmp_path / "lm.arpa", model_directory).lm.words
    with pytest.raises(HybridError, match="'bed' has the phone 'x'"):
        build_graph([Pronunciation("bed", ("b", "x"))], tmp_path / "lm.arpa", model_directory)


@pytest.mark.parametrize(("tokens", "blank_id"), [(["a", "l", "|"], 3), (["_", "a", "a", "l", "|"], 0)])
def test_ctc_graph_rejects_invalid_tokens(tokens, blank_id):
    with pytest.raises(HybridError, match=f"blank_id is {blank_id}"):
        build_ctc_graph(LEXICON, LM, tokens, blank_id)


def test_determinization_error_names_no_flag(monkeypatch):
    monkeypatch.setattr("hybrid.graph.hclg.MAX_STATES", 2)
    with pytest.raises(HybridError, match=r"2 states\. Prune the LM, and rescore"):
        build_ctc_graph(LEXICON, LM, ["_", "a", "l", "|"], blank_id=0)
