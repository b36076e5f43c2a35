"""The exports of `hybrid.decoding`."""

import numpy as np
import pytest
import torch

from hybrid import HybridError, decoding
from hybrid.decoding import Decoder, load_lattices
from hybrid.graph import Pronunciation, build_ctc_graph
from hybrid.lm.kneser_ney import train_kneser_ney
from tests.stored.make_format_1 import FIXTURE_DIRECTORY

TOKENS = ["a", "b", "_", "c"]
WORDS = ["ab", "ac", "ba"]


@pytest.fixture(scope="module")
def graph():
    """A CTC graph whose LM gives all words the same probability."""
    lexicon = [Pronunciation(word, tuple(word)) for word in WORDS]
    lm = train_kneser_ney([[word] for word in WORDS], WORDS, order=1)
    return build_ctc_graph(lexicon, lm, TOKENS, blank_id=2)


def make_log_posteriors(frame_tokens, peak=0.97):
    """Return scores in which each frame gives its character of `frame_tokens` the probability `peak`."""
    is_peak = np.eye(len(TOKENS), dtype=bool)[[TOKENS.index(token) for token in frame_tokens]]
    return np.log(np.where(is_peak, peak, (1 - peak) / (len(TOKENS) - 1)))


def test_all_exports_have_docstrings():
    assert all(getattr(decoding, name).__doc__ for name in decoding.__all__)


@pytest.mark.parametrize(
    "convert",
    [np.asarray, np.ndarray.tolist, lambda scores: torch.tensor(scores, requires_grad=True).bfloat16()],
    ids=["array", "list", "tensor"],
)
def test_decode_words_finds_known_best_path(graph, convert):
    assert Decoder(graph).decode_words(convert(make_log_posteriors("_aab__ba_acc_"))) == ["ab", "ba", "ac"]


def test_decode_words_accepts_negative_infinity(graph):
    scores = np.where(make_log_posteriors("ab_ba") > -1, 0, -np.inf)
    assert Decoder(graph).decode_words(scores) == ["ab", "ba"]


@pytest.mark.parametrize("acoustic_scale", [None, 0.5])
def test_nbest_cost_difference_is_scaled_log_posterior_ratio(graph, acoustic_scale):
    scores = make_log_posteriors("ab")
    scores[1] = np.log([0.001, 0.8, 0.001, 0.2])
    first, second = Decoder(graph, acoustic_scale=acoustic_scale).decode_nbest(scores, 2)
    assert [first.text, second.text] == ["ab", "ac"]
    assert second.cost - first.cost == pytest.approx((acoustic_scale or 1) * np.log(4), abs=1e-3)


def test_decode_lattice_spans_all_frames(graph):
    lattice = Decoder(graph, frame_shift_s=0.02).decode_lattice(make_log_posteriors("_ab__"))
    assert lattice.frame_shift_s == 0.02
    assert max(arc.start_frame + arc.frame_count for arc in lattice.iterate_arcs()) == 5


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (np.zeros((5, 3)), r"shape \(5, 3\).*\(frames, 4\)"),
        (np.zeros((1, 5, 4)), r"shape \(1, 5, 4\)"),
        (np.zeros((0, 4)), "at least one frame"),
        (np.array([[0, 0, 0, 0], [0, np.nan, 0, 0]]), "nan in frame 1"),
        (np.full((2, 4), -np.inf), "-inf in frame 0"),
        (np.full((2, 4), "a"), "dtype"),
    ],
)
def test_decoder_rejects_invalid_scores(graph, scores, message):
    with pytest.raises(HybridError, match=message):
        Decoder(graph).decode_words(scores)


@pytest.mark.parametrize("options", [{"beam": -1}, {"beams": 10}, {"frame_shift_s": 0}])
def test_decoder_names_invalid_option_without_flag(graph, options):
    with pytest.raises(HybridError, match=f"^{next(iter(options))} is "):
        Decoder(graph, **options)


def test_load_lattices_gives_stored_hypotheses():
    directory = FIXTURE_DIRECTORY / "exp/tri3/decode_test"
    lattices = load_lattices(str(directory))
    hypotheses = [
        f"{utterance_id} {lattice.find_best_path().text}" for utterance_id, lattice in lattices.items()
    ]
    assert hypotheses == (directory / "hyp.txt").read_text().splitlines()
    assert len(lattices) == len(hypotheses)
    assert "missing" not in lattices
    with pytest.raises(KeyError, match="missing"):
        lattices["missing"]
