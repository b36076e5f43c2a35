"""Tests on the models that make_kaldi_output.sh generates with Kaldi."""

from pathlib import Path

import pytest

from hybrid.core.errors import HybridError
from hybrid.kaldi.transition_model_reader import read_transition_model

FIXTURE_DIRECTORY = Path(__file__).parent


@pytest.mark.parametrize("model_type", ["gmm", "chain"])
@pytest.mark.parametrize("suffix", [".mdl", ".text.mdl"])
def test_transition_id_to_pdf_matches_kaldi(model_type, suffix):
    model = read_transition_model(str(FIXTURE_DIRECTORY / f"{model_type}{suffix}"))
    _, *expected_pdfs = (FIXTURE_DIRECTORY / f"{model_type}.pdfs").read_text().split()
    assert model.transition_id_to_pdf[1:].tolist() == [int(pdf) for pdf in expected_pdfs]


def test_reader_rejects_truncated_model(tmp_path):
    content = (FIXTURE_DIRECTORY / "gmm.mdl").read_bytes()
    model_file = tmp_path / "final.mdl"
    for length in range(content.index(b"</Triples>")):
        model_file.write_bytes(content[:length])
        with pytest.raises(HybridError):
            read_transition_model(str(model_file))


@pytest.mark.parametrize(
    "replacements",
    [
        {"3 0 4 5": "3 0 -4 5"},
        {"3 0 4 5": "3 -2 4 5"},
        {"<Transition> 1": "<Transition> 2"},
        {"1 2 3": "1 2 2000000000", "3 0 4 5": "2000000000 0 4 5"},
        {"<Tuples> 3 \n1 0 0 1 \n2 0 2 3 \n3 0 4 5": "<Tuples> 0"},
        {
            "<Transition> 0 0.5 ": "<Transition> 0 0 " * 2100,
            "<Tuples> 3": "<Tuples> 2103" + " 1 0 0 1" * 2100,
        },
    ],
    ids=["pdf", "hmm_state", "destination", "phone", "no_tuples", "too_many_transition_ids"],
)
def test_reader_rejects_out_of_range_values(tmp_path, replacements):
    text = (FIXTURE_DIRECTORY / "chain.text.mdl").read_text()
    for old_text, new_text in replacements.items():
        text = text.replace(old_text, new_text)
    (tmp_path / "final.mdl").write_text(text)
    with pytest.raises(HybridError, match="corrupt"):
        read_transition_model(str(tmp_path / "final.mdl"))
