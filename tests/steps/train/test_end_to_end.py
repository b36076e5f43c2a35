"""Tests of end-to-end models (CTC and attention), and of attention rescoring."""

import shutil

import pytest

from hybrid.core.errors import HybridError
from hybrid.lang.lang import Lang
from tests import synthetic
from tests.steps.recipe_outputs import read_error_count, read_json, read_result


def test_end_to_end_models_have_low_wer_with_and_without_lm(recipe):
    wers = {
        (row["system"], row["lm"]): row["wer"]
        for row in read_json(recipe.work / "results.json")
        if row["family"] == "end_to_end" and row["set"] == "test"
    }
    single_pass_keys = {(system, lm) for system in ("ds2", "attention") for lm in ("none", "first_pass")}
    assert wers.keys() == single_pass_keys | {("attention", "first_pass+attention")}
    assert max(wers.values()) < 15


def test_attention_rescoring_halves_errors_and_requires_attention_decoder(recipe, run_hybrid, tmp_path):
    experiments = recipe.work / "exp"
    first_pass = tmp_path / "first_pass"
    rescored = tmp_path / "rescored"
    # The large word penalty causes first-pass errors, and the wide beams keep the correct paths.
    flags = ("--word-penalty", 30, "--lattice-beam", 60, "--beam", 60)
    run_hybrid("decode", experiments / "dnn_lfmmi", recipe.work / "data/dev", first_pass, *flags)
    flags = ("--neural-share", 20, "--nbest", 50)
    run_hybrid("rescore-attention", first_pass, experiments / "attention", rescored, *flags)
    assert read_error_count(rescored) < read_error_count(first_pass) / 2
    with pytest.raises(HybridError, match="no attention decoder"):
        run_hybrid("rescore-attention", first_pass, experiments / "ds2", tmp_path / "invalid")


def test_lattice_nbest_rejects_decode_without_graph(recipe, run_hybrid):
    with pytest.raises(HybridError, match="decoded with no graph"):
        run_hybrid("lattice", "nbest", recipe.work / "exp/ds2/decode_dev.alone")


def test_subword_ctc_trains_on_spectrograms_and_tokenizes_new_words(recipe, run_hybrid, tmp_path):
    train_directory = tmp_path / "train"
    lang_directory = tmp_path / "lang"
    model_directory = tmp_path / "model"
    shutil.copytree(recipe.work / "data/train", train_directory, ignore=shutil.ignore_patterns(".*"))
    run_hybrid("make-spectrogram", train_directory, "--mel-bins", 48)
    run_hybrid(
        "prepare-units", recipe.work / "data/lang", lang_directory, "--units", "subword", "--subwords", 3
    )
    assert max(len(token) for token in Lang.load(lang_directory).phones.names[2:]) > 1
    flags = ("--features", "spectrogram", "--config", recipe.directory / "quick.toml", "--layers", 3)
    run_hybrid("train-ctc", train_directory, lang_directory, model_directory, *flags)
    run_hybrid("format-lm", lang_directory, recipe.work / "data/lm", tmp_path / "lang_test")
    run_hybrid("mkgraph", tmp_path / "lang_test", model_directory, model_directory / "graph")

    unigrams = "".join(f"-1 {word}\n" for word in ["</s>", "DEED", *map(str.upper, synthetic.LEXICON)])
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=8\n\\1-grams:\n{unigrams}\\end\\\n")
    run_hybrid("graph", model_directory, tmp_path / "extended", "--lm", tmp_path / "lm")
    assert "deed" in {entry.word for entry in Lang.load(tmp_path / "extended/graph").to_lexicon()}
    run_hybrid("decode", tmp_path / "extended", recipe.directory / "test", tmp_path / "decode")
    assert read_result(tmp_path / "decode")["score"]["wer"] < 15
