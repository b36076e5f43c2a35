"""Graph-free decoding of end-to-end models: greedy CTC search and joint CTC/attention beam search.

The joint search follows Watanabe et al. (2017). It is label-synchronous, not frame-synchronous.
"""

from collections.abc import Sequence

import numpy as np
import torch

from hybrid.core.jit import jit_kernel
from hybrid.hmm.transition_model import BLANK_PDF
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.losses.ctc_attention import compute_ctc_losses
from hybrid.nnet.models.attention_decoder import SOS_EOS_ID

_ENDS_IN_BLANK = 0
_ENDS_IN_TOKEN = 1


def ctc_greedy_search(model: TorchAcousticModel, features: np.ndarray) -> list[int]:
    """Return the token ids on the best CTC path for `features` (time, dim), without blanks and repeats."""
    log_posterior_chunks = (
        scores / model.log_likelihood_module.scale + model.log_priors
        for scores in model.iterate_scores(features)
    )
    best_path = np.concatenate([log_posteriors.argmax(axis=1) for log_posteriors in log_posterior_chunks])
    is_new_token = (best_path != BLANK_PDF) & (np.diff(best_path, prepend=BLANK_PDF) != 0)
    return best_path[is_new_token].tolist()


class CtcPrefixScorer:
    """CTC prefix scores of a beam of token sequences, which starts as the empty sequence alone.

    `log_posteriors` has shape (output_frames, token_count). The forward scores have shape
    (prefix_count, 2, output_frames + 1), where axis 1 separates paths that end in a blank from those that
    end in a token.
    """

    def __init__(self, log_posteriors: np.ndarray) -> None:
        self._log_posteriors_by_token = log_posteriors.T.copy()
        self._posteriors = np.exp(log_posteriors, dtype=np.float64)
        self._last_tokens = np.array([BLANK_PDF])
        self._forward_scores = np.full((1, 2, len(log_posteriors) + 1), -np.inf)
        self._forward_scores[0, _ENDS_IN_BLANK] = np.cumsum([0, *log_posteriors[:, BLANK_PDF]])

    def score_extensions(self) -> np.ndarray:
        """Return the log probability that the output starts with each prefix followed by each token.

        The shape is (prefix_count, token_count). Column `SOS_EOS_ID` holds the log probability that the
        output equals the prefix.
        """
        blank_scores = self._forward_scores[:, _ENDS_IN_BLANK]
        total_scores = np.logaddexp(blank_scores, self._forward_scores[:, _ENDS_IN_TOKEN])
        max_scores = total_scores.max(axis=1, keepdims=True)
        probabilities = np.exp(total_scores - max_scores)[:, :-1] @ self._posteriors
        # A prefix's last token can be repeated only after a blank.
        blank_probabilities = np.exp(blank_scores - max_scores)[:, :-1]
        repeat_probabilities = (blank_probabilities * self._posteriors[:, self._last_tokens].T).sum(axis=1)
        probabilities[np.arange(len(self._last_tokens)), self._last_tokens] = repeat_probabilities
        with np.errstate(divide="ignore"):
            scores = np.log(probabilities) + max_scores
        scores[:, SOS_EOS_ID] = total_scores[:, -1]
        return scores

    def extend_prefixes(self, prefix_indices: np.ndarray, token_ids: np.ndarray) -> None:
        """Replace the beam by the prefixes at `prefix_indices`, each followed by its entry in `token_ids`."""
        is_repeat = self._last_tokens[prefix_indices] == token_ids
        self._forward_scores = _extend_forward_scores(
            self._forward_scores[prefix_indices], token_ids, is_repeat, self._log_posteriors_by_token
        )
        self._last_tokens = token_ids


@jit_kernel
def _extend_forward_scores(
    forward_scores: np.ndarray,
    token_ids: np.ndarray,
    is_repeat: np.ndarray,
    log_posteriors_by_token: np.ndarray,
) -> np.ndarray:
    """Return the forward scores of each prefix after its entry in `token_ids` is appended."""
    extended_scores = np.full_like(forward_scores, -np.inf)
    for index, token_id in enumerate(token_ids):
        old_blank_scores, old_token_scores = forward_scores[index]
        new_blank_scores, new_token_scores = extended_scores[index]
        for frame in range(log_posteriors_by_token.shape[1]):
            if is_repeat[index]:
                entry_score = old_blank_scores[frame]
            else:
                entry_score = np.logaddexp(old_blank_scores[frame], old_token_scores[frame])
            token_score = np.logaddexp(new_token_scores[frame], entry_score)
            blank_score = np.logaddexp(new_blank_scores[frame], new_token_scores[frame])
            new_token_scores[frame + 1] = token_score + log_posteriors_by_token[token_id, frame]
            new_blank_scores[frame + 1] = blank_score + log_posteriors_by_token[BLANK_PDF, frame]
    return extended_scores


@torch.inference_mode()
def joint_ctc_attention_search(model: TorchAcousticModel, features: np.ndarray, beam_size: int) -> list[int]:
    """Return the best token ids for `features` (time, dim), keeping `beam_size` hypotheses at each length.

    `model` must have an attention decoder. Extending a hypothesis never raises its score, so the search
    ends once no active hypothesis scores above the best complete one.
    """
    decoder = model.attention_decoder
    assert decoder, "the model has no attention decoder"
    ctc_weight = decoder.options.ctc_weight
    hidden, log_posteriors = model.encode(features)
    memory, state = decoder.init_decoding(hidden[None], 1)
    prefix_scorer = CtcPrefixScorer(log_posteriors.cpu().numpy())
    hypotheses = np.array([[SOS_EOS_ID]])
    attention_scores = np.zeros(1)
    best_token_ids = []
    best_score = -np.inf
    while len(hypotheses):
        logits, state = decoder(torch.tensor(hypotheses[:, -1:], device=hidden.device), memory, state)
        extended_attention_scores = attention_scores[:, None] + logits[:, 0].log_softmax(dim=1).cpu().numpy()
        scores = (1 - ctc_weight) * extended_attention_scores + ctc_weight * prefix_scorer.score_extensions()

        complete_index = scores[:, SOS_EOS_ID].argmax()
        if scores[complete_index, SOS_EOS_ID] > best_score:
            best_token_ids = hypotheses[complete_index, 1:].tolist()
            best_score = scores[complete_index, SOS_EOS_ID]

        candidates = np.flatnonzero(scores > best_score)
        top_candidates = candidates[np.argsort(-scores.flat[candidates])[:beam_size]]
        parent_indices, token_ids = np.divmod(top_candidates, scores.shape[1])
        hypotheses = np.column_stack([hypotheses[parent_indices], token_ids])
        attention_scores = extended_attention_scores[parent_indices, token_ids]
        state = state.select_hypotheses(torch.from_numpy(parent_indices).to(hidden.device))
        prefix_scorer.extend_prefixes(parent_indices, token_ids)
    return best_token_ids


@torch.inference_mode()
def compute_joint_log_probs(
    model: TorchAcousticModel, features: np.ndarray, token_sequences: Sequence[Sequence[int]]
) -> np.ndarray:
    """Return the joint CTC/attention log probability of each of `token_sequences`.

    It is the score that `joint_ctc_attention_search` maximizes for `features` (time, dim).
    """
    decoder = model.attention_decoder
    assert decoder, "the model has no attention decoder"
    ctc_weight = decoder.options.ctc_weight
    hidden, log_posteriors = model.encode(features)
    targets = [torch.tensor(token_ids, dtype=torch.long) for token_ids in token_sequences]
    ctc_losses = compute_ctc_losses(log_posteriors.expand(len(targets), -1, -1), targets)
    attention_losses = decoder.compute_losses(hidden[None], targets)
    return -((1 - ctc_weight) * attention_losses + ctc_weight * ctc_losses).cpu().numpy()
