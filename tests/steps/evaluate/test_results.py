"""What `hybrid results` exports and marks, on a copy of a finished run."""

import json
import shutil

import numpy as np
import pytest

from hybrid import HybridError
from hybrid.evaluation.contamination import is_text_in_lm
from hybrid.lm import train_kneser_ney


@pytest.fixture
def work(recipe, tmp_path):
    return shutil.copytree(recipe.work, tmp_path / "work")


def read_selected_system(model_directory):
    return json.loads((model_directory / "selection.json").read_text())["system"]


def test_requested_system_replaces_model_and_stays_selected(run_hybrid, work):
    best_system = read_selected_system(work / "model")
    other_system = "dnn" if best_system != "dnn" else "dnn_ctc"
    run_hybrid("results", work, "--system", other_system)
    run_hybrid("results", work)
    assert read_selected_system(work / "model") == other_system
    assert read_selected_system(work / "model.previous") == best_system
    assert (work / "model.previous/graph/graph.json").exists()
    run_hybrid("results", work, "--system", "best")
    assert read_selected_system(work / "model") == best_system
    with pytest.raises(HybridError, match="Use one of: best"):
        run_hybrid("results", work, "--system", "tri3")


def test_unfinished_run_and_worse_system_leave_model_unchanged(run_hybrid, work, capsys):
    best_system = read_selected_system(work / "model")
    shutil.rmtree(work / "exp" / best_system.replace("_si", "/si") / "decode_dev")
    run_hybrid("results", work, "--unfinished")
    assert read_selected_system(work / "model") == best_system

    for directory in list(work.glob("exp/**/decode_dev*")):
        shutil.rmtree(directory)
    model = work / "exp/mono"
    run_hybrid(
        "decode",
        model,
        work / "data/dev",
        model / "decode_dev",
        "--word-penalty",
        200,
        "--lattice-beam",
        50,
        "--beam",
        60,
    )
    run_hybrid("results", work)
    assert f"keeps {best_system} of an earlier run" in capsys.readouterr().out
    assert not (work / "model.previous").exists()


def test_results_on_training_or_dev_audio_are_marked(run_hybrid, work, capsys):
    model = work / "exp/mono"
    for source, name in (("train", "seen"), ("dev", "tuned")):
        run_hybrid("data", "subset", work / "data" / source, 3, work / "data" / name)
        run_hybrid("decode", model, work / "data" / name, model / f"decode_{name}")
    run_hybrid("results", work)
    rows = json.loads((work / "results.json").read_text())
    marks = {row["set"]: row["contamination"] for row in rows if row["contamination"]}
    assert marks == {"seen": ["in_train"], "tuned": ["in_dev"]}
    assert "seen (in_train)" in capsys.readouterr().out
    assert ">in_train</small>" in (work / "report.html").read_text()


@pytest.mark.parametrize(("vocabulary_size", "expected"), [(200, True), (4, False)])
def test_lm_contamination_requires_sparse_lm_with_trigram_coverage(vocabulary_size, expected):
    vocabulary = [f"w{index}" for index in range(vocabulary_size)]
    sentences = np.random.default_rng(0).choice(vocabulary, (300, 8)).tolist()
    lm = train_kneser_ney(sentences[:250], vocabulary, 3)
    assert is_text_in_lm(sentences[:50], lm) == expected
    assert not is_text_in_lm(sentences[250:], lm)
