"""Phone CTC against PyTorch, path enumeration and finite differences."""

import itertools

import numpy as np
import pytest
import torch

from tests.nnet.devices import DEVICES
from tests.nnet.losses.small_corpus import (
    OUTPUT_FRAMES,
    assert_gradient_matches_finite_differences,
    compute_loss,
    is_within_tolerance,
    make_batch,
    make_criterion,
    make_random_logits,
)

LABEL_SEQUENCES = [[3, 4, 4, 3], [4, 3]]  # the pdf ids of each utterance's non-silence phones
FIRST_LABEL_PHONE_INDICES = [0, 1]  # the second utterance starts with silence


@pytest.mark.parametrize("device", DEVICES)
def test_phone_ctc_with_large_tolerance_matches_torch(device):
    criterion = make_criterion("ctc", device, tolerance=100)
    logits = make_random_logits(criterion, 9, device)
    actual_loss = compute_loss(criterion, logits, make_batch(9))
    targets = torch.tensor(LABEL_SEQUENCES[0] + LABEL_SEQUENCES[1], device=device)
    expected_loss = torch.nn.functional.ctc_loss(
        logits.log_softmax(2).transpose(0, 1), targets, [9, 9], [4, 2], reduction="sum"
    )
    torch.testing.assert_close(actual_loss, expected_loss)
    torch.testing.assert_close(
        torch.autograd.grad(actual_loss, logits), torch.autograd.grad(expected_loss, logits)
    )


def test_phone_ctc_sums_paths_within_tolerance():
    tolerance = 3
    criterion = make_criterion("ctc", tolerance=tolerance)
    batch = make_batch(OUTPUT_FRAMES)
    logits = make_random_logits(criterion, OUTPUT_FRAMES)
    expected_loss = 0
    for labels, first_phone_index, log_posteriors in zip(
        LABEL_SEQUENCES, FIRST_LABEL_PHONE_INDICES, logits.log_softmax(2).detach(), strict=True
    ):
        path_log_probs = []
        for path in itertools.product((0, 3, 4), repeat=OUTPUT_FRAMES):
            is_new_label = [label not in (0, previous) for previous, label in itertools.pairwise((0, *path))]
            if list(itertools.compress(path, is_new_label)) != labels:
                continue
            phone_indices = first_phone_index - 1 + np.cumsum(is_new_label)
            if all(
                is_within_tolerance(phone_index, frame, tolerance)
                for label, phone_index, frame in zip(path, phone_indices, batch.frame_indices[0], strict=True)
                if label != 0
            ):
                path_log_probs.append(log_posteriors[range(OUTPUT_FRAMES), path].sum())
        expected_loss -= torch.stack(path_log_probs).logsumexp(0).item()
    assert compute_loss(criterion, logits, batch).item() == pytest.approx(expected_loss, abs=1e-3)
    assert_gradient_matches_finite_differences(lambda scores: compute_loss(criterion, scores, batch), logits)
