"""Tests of `hybrid align-data` and of the commands that read its alignments."""

import os
import shutil

import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.corpus.datadir import KaldiTextTable, write_table
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from tests.steps.recipe_outputs import read_alignments


@pytest.fixture
def data_and_lang(recipe):
    """The recipe's training data and lang directories."""
    return recipe.work / "data/train", recipe.work / "data/lang"


def test_network_alignment_mostly_agrees_with_gmm(recipe, data_and_lang, run_hybrid, tmp_path):
    run_hybrid("align-data", *data_and_lang, recipe.work / "exp/dnn", tmp_path)
    gmm_alignments = read_alignments(recipe.work / "exp/tri3_ali")
    network_alignments = read_alignments(tmp_path)
    gmm_transition_ids = np.concatenate(list(gmm_alignments.values()))
    network_transition_ids = np.concatenate(
        [network_alignments[utterance_id] for utterance_id in gmm_alignments]
    )
    transition_id_to_phone = TransitionModel.load(tmp_path).transition_id_to_phone
    is_same_phone = (
        transition_id_to_phone[gmm_transition_ids] == transition_id_to_phone[network_transition_ids]
    )
    assert 0.85 < is_same_phone.mean() < 1


def test_align_data_rejects_chain_topology(recipe, data_and_lang, run_hybrid, tmp_path):
    with pytest.raises(HybridError, match="chain topology"):
        run_hybrid("align-data", *data_and_lang, recipe.work / "exp/dnn_lfmmi", tmp_path)


@pytest.mark.skipif("K2_PYTHON" not in os.environ, reason="requires K2_PYTHON, an interpreter with k2")
def test_k2_engine_alignments_match_builtin(recipe, data_and_lang, run_hybrid, tmp_path):
    flags = ("--engine", "k2", "--k2-python", os.environ["K2_PYTHON"])
    run_hybrid("align-data", *data_and_lang, recipe.work / "exp/tri3", tmp_path, *flags)
    np.testing.assert_equal(read_alignments(tmp_path), read_alignments(recipe.work / "exp/tri3_ali"))


def test_find_bad_utts_ranks_corrupted_transcripts_first(recipe, run_hybrid, tmp_path):
    data_directory = shutil.copytree(recipe.work / "data/train", tmp_path / "data")
    transcripts = KaldiTextTable(data_directory / "text").parse_transcripts()
    corrupted_ids = [utterance_id for utterance_id, words in transcripts.items() if "bad" in words][:4]
    for utterance_id in corrupted_ids:
        transcripts[utterance_id] = ["ace" if word == "bad" else word for word in transcripts[utterance_id]]
    write_table(data_directory / "text", transcripts)
    alignment_directory = tmp_path / "ali"
    model_directory = recipe.work / "exp/tri3"
    run_hybrid("align-data", data_directory, recipe.work / "data/lang", model_directory, alignment_directory)
    run_hybrid("find-bad-utts", data_directory, alignment_directory, tmp_path / "ranking")
    ranked_ids = [line.split()[0] for line in (tmp_path / "ranking/suspects.txt").read_text().splitlines()]
    assert set(ranked_ids[:4]) == set(corrupted_ids)


def test_g2p_fills_oov_word_and_get_prons_downweights_unused_pronunciation(recipe, run_hybrid, tmp_path):
    lexicon = (recipe.directory / "lexicon.txt").read_text().replace("cab c a b\n", "") + "bad e d e\n"
    (tmp_path / "lexicon").write_text(lexicon)
    train_directory = recipe.work / "data/train"
    lang_directory = tmp_path / "lang"
    run_hybrid("prepare-lang", train_directory, lang_directory, "--lexicon", tmp_path / "lexicon")
    assert (lang_directory / "guessed.txt").read_text() == "cab c a b\n"
    run_hybrid("align-data", train_directory, lang_directory, recipe.work / "exp/tri2", tmp_path / "ali")
    run_hybrid("get-prons", train_directory, lang_directory, tmp_path / "ali", tmp_path / "lang_prons")
    probabilities = {
        "".join(phones): probability
        for word, phones, probability in Lang.load(tmp_path / "lang_prons").to_lexicon()
        if word == "bad"
    }
    assert probabilities == pytest.approx({"bad": 1, "ede": 0}, abs=0.05)
