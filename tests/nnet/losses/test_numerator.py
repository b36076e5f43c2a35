import pytest
import torch

from tests.nnet.losses.small_corpus import compute_loss, make_batch, make_criterion, make_random_logits


@pytest.mark.parametrize(("criterion_name", "expected_skipped_count"), [("ctc", 1), ("lfmmi", 2)])
def test_chunk_without_valid_path_is_counted_and_has_zero_gradient(criterion_name, expected_skipped_count):
    criterion = make_criterion(criterion_name, tolerance=100, cross_entropy=0.1)
    logits = make_random_logits(criterion, 3)
    loss = compute_loss(criterion, logits, make_batch(3))
    (gradients,) = torch.autograd.grad(loss, logits)
    assert criterion.skipped_chunk_count == expected_skipped_count
    assert loss.isfinite()
    assert [bool(gradient.any()) for gradient in gradients] == [False, expected_skipped_count == 1]
