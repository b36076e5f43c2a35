"""The LF-MMI denominator: all sequences of a chain model's tree leaves, under a bigram LM of leaves.

A leaf is a phone in a class of left contexts, so the LM approximates a phone trigram. It is small enough to
be a dense matrix, so the forward-backward is a few matrix products on any device.

A phone LM has shape (leaf_count + 1, leaf_count): the bigram probabilities after each leaf, then the unigram.
Pdf `leaf` is emitted on entering a leaf, and pdf `leaf_count + leaf` on its self-loop.
"""

import numpy as np
import torch
from torch import nn

from hybrid.nnet.losses.cuda_graph import capture_cuda_graph
from hybrid.nnet.losses.numerator import attach_gradient

_PRIOR_COUNT_PER_LEAF = 15  # weight of the original phone LM in re-estimation
_SCORE_RANGE = 30.0  # keeps products of probabilities above the subnormal range, where arithmetic is slow


def _count_bigrams(leaf_ids: np.ndarray, leaf_count: int) -> np.ndarray:
    """Return the bigram counts (leaf_count, leaf_count) of `leaf_ids`, taken as a cyclic sequence."""
    counts = np.bincount(np.roll(leaf_ids, 1) * leaf_count + leaf_ids, minlength=leaf_count**2)
    return counts.reshape(leaf_count, leaf_count)


def estimate_phone_lm(leaf_ids: np.ndarray, leaf_count: int, leak: float) -> np.ndarray:
    """Estimate a phone LM from the sequence `leaf_ids`, interpolating in the unigram with weight `leak`.

    The unigram is the stationary distribution of the bigram.
    """
    counts = _count_bigrams(leaf_ids, leaf_count) + 1 / leaf_count  # additive smoothing, for unseen leaves
    unigram = counts.sum(axis=1) / counts.sum()
    bigram = (1 - leak) * counts / counts.sum(axis=1, keepdims=True) + leak * unigram
    return np.vstack([bigram, unigram]).astype(np.float32)


def reestimate_phone_lm(phone_lm: np.ndarray, leaf_ids: np.ndarray) -> np.ndarray:
    """Return the MAP estimate of a phone LM from the sequence `leaf_ids`, with `phone_lm` as the prior.

    In fine-tuning, the network would otherwise memorize the phone statistics that the denominator lacks.
    """
    leaf_count = phone_lm.shape[1]
    observed_counts = _count_bigrams(leaf_ids, leaf_count)
    bigram_counts = observed_counts + _PRIOR_COUNT_PER_LEAF * phone_lm[:-1]
    unigram_counts = observed_counts.sum(axis=1) + _PRIOR_COUNT_PER_LEAF * leaf_count * phone_lm[-1]
    counts = np.vstack([bigram_counts, unigram_counts])
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


class Denominator(nn.Module):
    """The denominator forward-backward of LF-MMI under `phone_lm`."""

    unigram: torch.Tensor
    bigram: torch.Tensor

    def __init__(self, phone_lm: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("unigram", torch.from_numpy(phone_lm[-1]), persistent=False)
        self.register_buffer("bigram", torch.from_numpy(phone_lm[:-1]), persistent=False)

    def replace_padding(self, scores: torch.Tensor, is_padding: torch.Tensor) -> torch.Tensor:
        """Return `scores` (batch, output_frames, pdf_count) with neutral values where `is_padding` is set.

        A padding frame gets a score of 0 on self-loops and a negligible likelihood of entering a leaf, so
        it leaves the total probability unchanged. `is_padding` has shape (batch, output_frames).
        """
        neutral_scores = scores.new_zeros(scores.shape[2])
        neutral_scores[: len(self.unigram)] = -_SCORE_RANGE
        return torch.where(is_padding[:, :, None], neutral_scores, scores)

    def compute_log_prob(self, scores: torch.Tensor, chunk_mask: torch.Tensor) -> torch.Tensor:
        """Return the differentiable total log probability of all paths, summed over chunks.

        `scores` are log-likelihoods of shape (batch, output_frames, pdf_count). `chunk_mask` (batch,)
        selects the chunks that contribute.
        """
        with torch.no_grad(), torch.autocast(scores.device.type, enabled=False):
            likelihoods = scores.transpose(0, 1).to(
                torch.float32, copy=True, memory_format=torch.contiguous_format
            )
            max_scores = likelihoods.amax(dim=2, keepdim=True)
            likelihoods.sub_(max_scores).clamp_(min=-_SCORE_RANGE).exp_()
            chunk_weights = chunk_mask.float()[None, :, None]
            posteriors, normalizers = _run_forward_backward(
                likelihoods, self.unigram, self.bigram, chunk_weights
            )
            log_prob = ((normalizers.log() + max_scores).sum(dim=(0, 2)) * chunk_mask).sum()
        return attach_gradient(log_prob, scores, posteriors.transpose(0, 1))


@capture_cuda_graph(1)
def _run_forward_backward(
    likelihoods: torch.Tensor, unigram: torch.Tensor, bigram: torch.Tensor, chunk_weights: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the pdf posteriors times `chunk_weights` (1, batch, 1), and each frame's alpha normalizer.

    `likelihoods` and the posteriors have shape (output_frames, batch, pdf_count), and the normalizers
    (output_frames, batch, 1).
    """
    frame_count, batch_size, _ = likelihoods.shape
    likelihoods = likelihoods.unflatten(2, (2, -1))  # axis 2: entering a leaf, and its self-loop
    posteriors = torch.empty_like(likelihoods)
    normalizers = likelihoods.new_empty(frame_count, batch_size, 1)

    alpha = unigram.expand(batch_size, -1)
    for frame in range(frame_count):
        entry_alpha, self_loop_alpha = posteriors[frame].unbind(1)
        torch.mul(alpha @ bigram, likelihoods[frame, :, 0], out=entry_alpha)
        torch.mul(alpha, likelihoods[frame, :, 1], out=self_loop_alpha)
        alpha = entry_alpha + self_loop_alpha
        alpha /= torch.sum(alpha, dim=1, keepdim=True, out=normalizers[frame])

    beta = chunk_weights[0].expand_as(alpha)
    transposed_bigram = bigram.T.contiguous()
    for frame in reversed(range(frame_count)):
        beta = (beta / normalizers[frame])[:, None]
        posteriors[frame] *= beta
        entry_beta, self_loop_beta = (beta * likelihoods[frame]).unbind(1)
        beta = torch.addmm(self_loop_beta, entry_beta, transposed_bigram)
    return posteriors.flatten(2), normalizers
