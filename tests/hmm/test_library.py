import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from hybrid.core.array_archive import write_archive
from hybrid.core.errors import HybridError
from hybrid.features.store import FeatureArchive
from hybrid.hmm.alignment import durations_to_alignment
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE, FrameAlignment, load_alignments
from hybrid.lang.phones import OPTIONAL_SILENCE
from tests.hmm.monophones import MONOPHONE_MODEL, MONOPHONE_TREE, A

STORED_DIRECTORY = Path(__file__).parents[1] / "stored/format_1"
PHONE_IDS = np.array([OPTIONAL_SILENCE, A, A])
STATE_DURATIONS = np.array([1, 1, 1, 2, 1, 3, 1, 2, 1])
TRANSITION_IDS = durations_to_alignment(MONOPHONE_MODEL, PHONE_IDS, STATE_DURATIONS)


@pytest.mark.parametrize("convert", [np.array, torch.tensor, list])
def test_frame_alignment_gives_pdfs_phones_and_segments(convert):
    alignment = FrameAlignment(convert(TRANSITION_IDS), MONOPHONE_MODEL)
    assert len(alignment) == 13
    assert alignment.phone_segments == [("SIL", OPTIONAL_SILENCE, 0, 3), ("a", A, 3, 6), ("a", A, 9, 4)]
    np.testing.assert_array_equal(alignment.phone_ids, np.repeat(PHONE_IDS, [3, 6, 4]))
    np.testing.assert_array_equal(alignment.pdf_ids, MONOPHONE_TREE.roots[PHONE_IDS].repeat(STATE_DURATIONS))


@pytest.mark.parametrize(
    ("transition_ids", "message"),
    [
        ([[2, 1]], r"shape \(1, 2\)"),
        (np.empty(0, int), r"shape \(0,\)"),
        ([2.0], "dtype float64"),
        ([2, 0], "from 0 to 2"),
        ([2, 10_000], "from 2 to 10000"),
    ],
)
def test_frame_alignment_rejects_invalid_transition_ids(transition_ids, message):
    with pytest.raises(HybridError, match=f"transition_ids .*{message}"):
        FrameAlignment(transition_ids, MONOPHONE_MODEL)


def test_load_alignments_returns_picklable_mapping(tmp_path):
    MONOPHONE_MODEL.save(tmp_path)
    write_archive(tmp_path, ALIGNMENT_ARCHIVE, [{"b": TRANSITION_IDS}, {"a": TRANSITION_IDS[:3]}])
    alignments = pickle.loads(pickle.dumps(load_alignments(str(tmp_path))))
    assert list(alignments) == ["b", "a"]
    assert len(alignments) == 2
    assert alignments.transition_model.signature == MONOPHONE_MODEL.signature
    np.testing.assert_array_equal(alignments["b"].transition_ids, TRANSITION_IDS)
    assert "c" not in alignments
    with pytest.raises(KeyError, match="c"):
        alignments["c"]


def test_stored_alignments_have_one_element_per_feature_frame():
    alignments = load_alignments(STORED_DIRECTORY / "exp/tri3_ali_test")
    frame_counts = FeatureArchive(STORED_DIRECTORY / "data/test", "mfcc").lengths
    assert {utterance_id: len(alignment) for utterance_id, alignment in alignments.items()} == frame_counts


def test_load_alignments_rejects_directory_without_alignments(tmp_path):
    with pytest.raises(HybridError, match="has no alignments"):
        load_alignments(tmp_path)
