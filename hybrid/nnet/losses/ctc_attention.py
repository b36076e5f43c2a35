"""End-to-end criteria, whose targets are the character or subword tokens of whole utterances."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from hybrid.core.ragged import Ragged
from hybrid.execution.torch_device import TorchDevice
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import BLANK_PDF
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import Criterion, CriterionContext, LossFunction, NetworkOutput, TrainingDefaults
from hybrid.nnet.losses.phone_ctc import estimate_ctc_log_priors
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.models.attention_decoder import AttentionDecoder
from hybrid.nnet.options import AttentionDecoderOptions

ATTENTION_LABEL_SMOOTHING = 0.1


def compute_ctc_losses(log_posteriors: torch.Tensor, token_sequences: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the negative CTC log probability of each of `token_sequences`.

    `log_posteriors` has shape (len(token_sequences), output_frames, token_count). The loss is infinite for
    a sequence that needs more output frames.
    """
    targets = torch.cat([*token_sequences]).to(log_posteriors.device)
    input_lengths = torch.full((len(token_sequences),), log_posteriors.shape[1])
    target_lengths = torch.tensor([len(token_ids) for token_ids in token_sequences])
    return torch.nn.functional.ctc_loss(
        log_posteriors.transpose(0, 1), targets, input_lengths, target_lengths, BLANK_PDF, reduction="none"
    )


class CtcLoss(Criterion):
    """CTC over the tokens of whole utterances. An utterance with no valid CTC path is skipped."""

    training_defaults = TrainingDefaults(0.003, one_hour_epochs=40, hours_exponent=0.4, max_epochs=50)
    needs_whole_utterances = True

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures) -> None:
        super().__init__(context, sample)
        self.transition_model = context.transition_model
        self.log_priors = estimate_ctc_log_priors(
            sample.alignments.values, len(sample.features.values), self.transition_model
        )

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        # Repeated tokens need a blank between them.
        min_output_frames = np.array(
            [len(token_ids) + (np.diff(token_ids) == 0).sum() for token_ids in alignments]
        )

        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            valid_indices = np.flatnonzero(
                min_output_frames[batch.utterance_indices] <= output.logits.shape[1]
            )
            skipped_count = len(batch.utterance_indices) - len(valid_indices)
            self.skipped_chunk_count += skipped_count
            if not len(valid_indices):
                return 0 * output.logits.sum()
            if skipped_count:
                output = NetworkOutput(output.hidden[valid_indices], output.logits[valid_indices])
            utterance_indices = batch.utterance_indices[valid_indices]
            token_sequences = [torch.from_numpy(alignments[index]) for index in utterance_indices]
            return self.compute_sequence_loss(output, token_sequences)

        return compute_loss

    def compute_sequence_loss(
        self, output: NetworkOutput, token_sequences: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """Return the summed loss of `token_sequences`, which has one entry per utterance of `output`."""
        return compute_ctc_losses(output.logits.float().log_softmax(dim=2), token_sequences).sum()


class JointCtcAttentionLoss(CtcLoss):
    """Attention cross-entropy interpolated with CTC, which encourages monotonic attention (Kim et al., 2017).

    The submodule `speller`, a key in checkpoints, is the attention decoder.
    """

    def __init__(
        self, context: CriterionContext, sample: SupervisedFeatures, options: AttentionDecoderOptions
    ) -> None:
        super().__init__(context, sample)
        self._options = options

    def add_auxiliary_layers(self, hidden_dim: int) -> None:
        self.speller = AttentionDecoder(hidden_dim, self.transition_model.pdf_count, self._options)

    def compute_sequence_loss(
        self, output: NetworkOutput, token_sequences: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        label_smoothing = self.context.label_smoothing
        attention_loss = self.speller.compute_losses(output.hidden, token_sequences, label_smoothing).sum()
        ctc_loss = super().compute_sequence_loss(output, token_sequences)
        return attention_loss.lerp(ctc_loss, self._options.ctc_weight)

    def build_acoustic_model(self, network: AcousticNetwork, torch_device: TorchDevice) -> TorchAcousticModel:
        return replace(super().build_acoustic_model(network, torch_device), attention_decoder=self.speller)
