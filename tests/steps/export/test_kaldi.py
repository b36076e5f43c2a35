"""Tests of the commands that export to and import from Kaldi's formats."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from hybrid.features.store import FeatureArchive
from hybrid.hmm.transition_model import TransitionModel
from hybrid.kaldi.transition_model_reader import read_transition_model
from hybrid.lang.lang import Lang
from tests.steps.recipe_outputs import read_alignments


def test_alignments_and_lexicon_round_trip_through_kaldi_export(recipe, run_hybrid, tmp_path):
    model_directory = recipe.work / "exp/tri3"
    alignment_directory = recipe.work / "exp/tri3_ali"
    kaldi_directory = tmp_path / "kaldi"
    table = f"ark:{kaldi_directory}/ali"
    run_hybrid("export", "kaldi", model_directory, kaldi_directory)
    run_hybrid("export", "alignments", alignment_directory, table)
    kaldi_files = (kaldi_directory / "final.mdl", kaldi_directory / "phones.txt")
    run_hybrid("import", "alignments", *kaldi_files, table, model_directory, tmp_path / "ali")
    np.testing.assert_equal(read_alignments(tmp_path / "ali"), read_alignments(alignment_directory))

    run_hybrid(
        "prepare-lang", recipe.work / "data/train", tmp_path / "lang", "--lexicon", kaldi_directory / "dict"
    )
    expected_lexicon = Lang.load(recipe.work / "data/lang_prons").to_lexicon()
    assert Lang.load(tmp_path / "lang").to_lexicon() == expected_lexicon


def test_features_round_trip_through_kaldi_table(recipe, run_hybrid, tmp_path):
    source_directory = recipe.work / "data/train"
    data_directory = shutil.copytree(
        source_directory, tmp_path / "data", ignore=shutil.ignore_patterns("mfcc")
    )
    table = f"ark:{tmp_path}/feats"
    run_hybrid("export", "features", source_directory, "mfcc", table)
    run_hybrid("import", "mfcc", table, data_directory)
    source_archive = FeatureArchive(source_directory, "mfcc")
    imported_archive = FeatureArchive(data_directory, "mfcc")
    utterance_ids = list(source_archive.lengths)
    np.testing.assert_equal(imported_archive.read(utterance_ids), source_archive.read(utterance_ids))


def test_exported_chain_model_preserves_pdfs(recipe, run_hybrid, tmp_path):
    model_directory = recipe.work / "exp/dnn_lfmmi"
    run_hybrid("export", "kaldi", model_directory, tmp_path)
    kaldi_model = read_transition_model(str(tmp_path / "final.mdl"))
    pdf_ids = kaldi_model.transition_id_to_pdf
    np.testing.assert_array_equal(pdf_ids, TransitionModel.load(model_directory).transition_id_to_pdf)
    assert set(pdf_ids[kaldi_model.is_self_loop]).isdisjoint(pdf_ids[~kaldi_model.is_self_loop])


@pytest.mark.skipif(not os.environ.get("KALDI_BIN"), reason="requires KALDI_BIN")
@pytest.mark.parametrize(("system_name", "frame_shift_s"), [("tri3", 0.01), ("dnn_lfmmi", 0.03)])
def test_kaldi_reproduces_words_and_times_from_exported_lattices(
    recipe, run_hybrid, tmp_path, system_name, frame_shift_s
):
    model_directory = recipe.work / "exp" / system_name
    decode_directory = tmp_path / "decode"
    flags = ("--mbr", "false", "--lm-weight", 10)
    run_hybrid("decode", model_directory, recipe.directory / "test", decode_directory, *flags)
    run_hybrid("export", "kaldi", model_directory, tmp_path)
    run_hybrid("export", "lattices", decode_directory, f"ark:{tmp_path}/lat")
    script = f"""set -eo pipefail; PATH=$KALDI_BIN:$PATH
        lattice-best-path --acoustic-scale=0.1 ark:lat ark:/dev/null ark,t:ali
        convert-ali final.mdl final.mdl tree ark:ali ark,t:converted
        lattice-align-words word_boundary.int final.mdl ark:lat ark:- |
        lattice-1best --acoustic-scale=0.1 ark:- ark:- |
        nbest-to-ctm --frame-shift={frame_shift_s} ark:- ctm"""
    subprocess.run(["bash", "-c", script], cwd=tmp_path, check=True)
    assert (tmp_path / "converted").read_text() == (tmp_path / "ali").read_text()

    words = Lang.load(model_directory / "graph").words
    kaldi_rows = [line.split() for line in (tmp_path / "ctm").read_text().splitlines()]
    expected_rows = [line.split() for line in (decode_directory / "words.ctm").read_text().splitlines()]
    kaldi_words = sorted(
        (recording_id, float(start_s), float(duration_s), words[int(word_id)])
        for recording_id, _, start_s, duration_s, word_id in kaldi_rows
    )
    expected_words = sorted(
        (recording_id, float(start_s), float(duration_s), word)
        for recording_id, _, start_s, duration_s, word, _ in expected_rows
    )
    assert kaldi_words == expected_words
