"""`hybrid.nnet.losses` as a library: `LfMmiLoss` in the caller's training loop."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from hybrid import HybridError
from hybrid.decoding import Decoder, FrameAlignment
from hybrid.graph import build_graph
from hybrid.hmm.alignment import durations_to_alignment
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.nnet import losses
from hybrid.nnet.losses import LfMmiLoss
from tests.nnet.devices import DEVICES
from tests.nnet.losses import small_corpus
from tests.nnet.losses.small_corpus import LANG, SILENCE_ID, TRANSITION_MODEL

FEATURE_DIM = 6


def make_corpus(utterance_count, seed):
    """Return transcripts, alignments and features by id. A frame is a noisy embedding of its HMM state."""
    pdf_embeddings = np.random.default_rng(0).standard_normal((TRANSITION_MODEL.pdf_count, FEATURE_DIM))
    rng = np.random.default_rng(seed)
    transcripts = {}
    alignments = {}
    features = {}
    for index in range(utterance_count):
        utterance_id = f"utterance{index}"
        words = rng.choice(["ab", "ba"], rng.integers(1, 5)).tolist()
        phone_ids = np.concatenate([[SILENCE_ID], LANG.phones.pronunciations_to_ids(words), [SILENCE_ID]])
        durations = rng.integers(2, 5, 3 * len(phone_ids))
        alignment = FrameAlignment(
            durations_to_alignment(TRANSITION_MODEL, phone_ids, durations), TRANSITION_MODEL
        )
        noise = 0.1 * rng.standard_normal((len(alignment), FEATURE_DIM))
        transcripts[utterance_id] = words
        alignments[utterance_id] = alignment
        features[utterance_id] = (pdf_embeddings[alignment.pdf_ids] + noise).astype(np.float32)
    return transcripts, alignments, features


TRANSCRIPTS, ALIGNMENTS, FEATURES = make_corpus(24, seed=1)
BATCH_ALIGNMENTS = list(ALIGNMENTS.values())[:6]


@pytest.fixture
def lfmmi():
    return LfMmiLoss.from_alignments(ALIGNMENTS, FEATURES)


def make_random_scores(lfmmi, output_lengths, device="cpu"):
    torch.manual_seed(0)
    return [
        (2 * torch.randn(length, lfmmi.pdf_count)).to(device).requires_grad_() for length in output_lengths
    ]


def make_padded_scores(lfmmi):
    output_lengths = [len(alignment) // 3 for alignment in BATCH_ALIGNMENTS]
    return pad_sequence(make_random_scores(lfmmi, output_lengths), batch_first=True).detach()


def test_losses_package_import_does_not_import_torch():
    script = "import sys, hybrid.nnet.losses.options; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_losses_package_exports_resolve():
    assert all(getattr(losses, name) for name in losses.__all__)


def test_lfmmi_loss_equals_trainer_criterion_on_whole_utterances():
    criterion = small_corpus.make_criterion("lfmmi")
    alignments = {
        str(index): FrameAlignment(transition_ids, TRANSITION_MODEL)
        for index, transition_ids in enumerate(small_corpus.ALIGNMENTS)
    }
    features = dict(zip(alignments, small_corpus.TRAINING_DATA.features, strict=True))
    lfmmi = LfMmiLoss.from_alignments(alignments, features)
    np.testing.assert_array_equal(lfmmi.phone_lm, criterion.phone_lm)

    logits = small_corpus.make_random_logits(criterion, small_corpus.OUTPUT_FRAMES)
    expected_loss = small_corpus.compute_loss(
        criterion, logits, small_corpus.make_batch(small_corpus.OUTPUT_FRAMES)
    )
    actual_loss = lfmmi(logits, list(alignments.values()), reduction="sum")
    torch.testing.assert_close(actual_loss, expected_loss)
    torch.testing.assert_close(
        torch.autograd.grad(actual_loss, logits), torch.autograd.grad(expected_loss, logits)
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tolerance", [0, 5, 1000])
@pytest.mark.parametrize("round_up", [False, True])
@pytest.mark.parametrize("padding_value", [50.0, torch.nan])
def test_lfmmi_padded_batch_equals_single_utterances(device, tolerance, round_up, padding_value):
    lfmmi = LfMmiLoss.from_alignments(ALIGNMENTS, FEATURES, tolerance=tolerance).to(device)
    output_lengths = [(len(alignment) + (2 if round_up else 0)) // 3 for alignment in BATCH_ALIGNMENTS]
    assert len(set(output_lengths)) > 2
    utterance_scores = make_random_scores(lfmmi, output_lengths, device)
    expected_loss = sum(
        lfmmi(scores[None], [alignment], [len(scores)], reduction="sum")
        for scores, alignment in zip(utterance_scores, BATCH_ALIGNMENTS, strict=True)
    )
    expected_gradients = pad_sequence(torch.autograd.grad(expected_loss, utterance_scores), batch_first=True)

    padded_scores = pad_sequence(utterance_scores, batch_first=True, padding_value=padding_value)
    actual_loss = lfmmi(padded_scores, BATCH_ALIGNMENTS, torch.tensor(output_lengths), reduction="sum")
    assert actual_loss > 0
    torch.testing.assert_close(actual_loss, expected_loss, rtol=1e-5, atol=1e-3)
    (actual_gradients,) = torch.autograd.grad(actual_loss, padded_scores)
    torch.testing.assert_close(actual_gradients, expected_gradients, rtol=0, atol=1e-3)


def test_lfmmi_default_is_mean_over_rounded_down_lengths(lfmmi):
    rounded_down_lengths = [len(alignment) // 3 for alignment in BATCH_ALIGNMENTS]
    rounded_up_lengths = [-(-len(alignment) // 3) for alignment in BATCH_ALIGNMENTS]
    scores = pad_sequence(make_random_scores(lfmmi, rounded_up_lengths), batch_first=True)
    summed_loss = lfmmi(scores, BATCH_ALIGNMENTS, rounded_down_lengths, reduction="sum")
    expected_loss = summed_loss / sum(rounded_down_lengths)
    torch.testing.assert_close(lfmmi(scores, BATCH_ALIGNMENTS), expected_loss)
    torch.testing.assert_close(lfmmi(scores[:, : max(rounded_down_lengths)], BATCH_ALIGNMENTS), expected_loss)


def test_lfmmi_accepts_arrays_and_tensors(lfmmi):
    feature_tensors = {utterance_id: torch.from_numpy(matrix) for utterance_id, matrix in FEATURES.items()}
    tensor_lfmmi = LfMmiLoss.from_alignments(ALIGNMENTS, feature_tensors)
    scores = make_padded_scores(lfmmi)
    expected_loss = lfmmi(scores, BATCH_ALIGNMENTS)
    assert tensor_lfmmi(scores.numpy(), BATCH_ALIGNMENTS) == expected_loss
    with torch.autocast("cpu", torch.bfloat16):
        assert lfmmi(scores.bfloat16(), BATCH_ALIGNMENTS).item() == pytest.approx(
            expected_loss.item(), rel=0.01
        )


def test_lfmmi_save_and_load_preserve_loss(tmp_path):
    lfmmi = LfMmiLoss.from_alignments(ALIGNMENTS, FEATURES, leak=0.2, tolerance=2)
    lfmmi.save(str(tmp_path / "loss"))
    loaded_lfmmi = LfMmiLoss.load(str(tmp_path / "loss"))
    scores = make_padded_scores(lfmmi)
    assert loaded_lfmmi(scores, BATCH_ALIGNMENTS) == lfmmi(scores, BATCH_ALIGNMENTS)
    assert loaded_lfmmi.transition_model.signature == lfmmi.transition_model.signature


def test_lfmmi_rejects_invalid_minibatches(lfmmi):
    scores = make_padded_scores(lfmmi)
    nan_scores = scores.clone()
    nan_scores[1, 2, 3] = torch.nan
    transition_ids = [alignment.transition_ids for alignment in BATCH_ALIGNMENTS]
    cropped_alignment = FrameAlignment(transition_ids[0][1:], TRANSITION_MODEL)
    cases = [
        ((scores[0], BATCH_ALIGNMENTS), "scores has shape"),
        ((scores[..., 1:], BATCH_ALIGNMENTS), f"pdf_count = {lfmmi.pdf_count}"),
        ((scores[1:], BATCH_ALIGNMENTS), r"len\(alignments\) = 6"),
        ((scores.repeat(1, 3, 1), BATCH_ALIGNMENTS), "Subsample by 3"),
        ((scores[:, 1:], BATCH_ALIGNMENTS), "Subsample by 3"),
        ((nan_scores, BATCH_ALIGNMENTS), r"scores\[1, 2\] contains NaN"),
        ((scores, transition_ids), r"alignments\[0\] has the type ndarray"),
        ((scores, []), "non-empty list"),
        ((scores[:1], [cropped_alignment]), "starts inside a phone"),
        ((scores, BATCH_ALIGNMENTS, [1] * 6), "output_lengths is"),
        ((scores, BATCH_ALIGNMENTS, None, "max"), "reduction is 'max'"),
    ]
    for arguments, message in cases:
        with pytest.raises(HybridError, match=message):
            lfmmi(*arguments)


@pytest.mark.parametrize(
    ("features", "options", "message"),
    [
        ({"other": FEATURES["utterance0"]}, {}, "no utterance id in common"),
        (list(FEATURES.values()), {}, "features has the type list"),
        (FEATURES | {"utterance3": FEATURES["utterance3"][1:]}, {}, r"features\['utterance3'\] has shape"),
        (FEATURES | {"utterance3": FEATURES["utterance3"] * np.nan}, {}, "contains NaN"),
        (FEATURES, {"leak": 2}, "leak is 2"),
        (FEATURES, {"leaves": 0}, "leaves is 0"),
        (FEATURES, {"tolerance": -1}, "tolerance is -1"),
    ],
)
def test_lfmmi_from_alignments_rejects_invalid_arguments(features, options, message):
    with pytest.raises(HybridError, match=message):
        LfMmiLoss.from_alignments(ALIGNMENTS, features, **options)


def test_module_trained_with_lfmmi_decodes_unseen_utterances(lfmmi):
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv1d(FEATURE_DIM, 128, 9, stride=lfmmi.subsampling_factor, padding=4),
        torch.nn.ReLU(),
        torch.nn.Conv1d(128, lfmmi.pdf_count, 1),
    )
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    step_count = 300
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    for step in range(step_count):
        _, alignments, features = make_corpus(16, seed=100 + step)
        inputs = pad_sequence([torch.from_numpy(matrix) for matrix in features.values()], batch_first=True)
        loss = lfmmi(network(inputs.mT).mT, list(alignments.values()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()

    unigram_lm = train_kneser_ney(list(TRANSCRIPTS.values()), {"ab", "ba"}, order=1)
    decoder = Decoder(build_graph(LANG, unigram_lm, lfmmi.transition_model))
    test_transcripts, _, test_features = make_corpus(40, seed=2)
    for utterance_id, matrix in test_features.items():
        assert decoder.decode_words(network(torch.from_numpy(matrix).T).T) == test_transcripts[utterance_id]
