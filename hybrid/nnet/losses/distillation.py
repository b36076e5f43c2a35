"""Knowledge distillation (Hinton et al., 2015), which needs neither transcripts nor alignments."""

import torch

from hybrid.core.ragged import Ragged
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import Criterion, CriterionContext, LossFunction, NetworkOutput, TrainingDefaults

_TEMPERATURE = 2.0  # above 1, because decoding also depends on the relative scores of unlikely pdfs


class DistillationLoss(Criterion):
    """KL divergence from the posteriors of `teacher`, which runs on the student's augmented minibatch."""

    training_defaults = TrainingDefaults(0.003, one_hour_epochs=60, hours_exponent=0.8, max_epochs=40)

    def __init__(self, context: CriterionContext, teacher: TorchAcousticModel) -> None:
        super().__init__(context)
        self.transition_model = context.transition_model
        self.log_priors = teacher.log_priors
        self.phone_lm = teacher.phone_lm
        self._teacher = teacher

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            with torch.no_grad():
                teacher_logits = self._compute_teacher_outputs(alignments, batch)
            frame_count = min(teacher_logits.shape[1], output.logits.shape[1])  # their strides may differ
            student_log_probs = _apply_temperature(output.logits[:, :frame_count])
            teacher_log_probs = _apply_temperature(teacher_logits[:, :frame_count])
            return _TEMPERATURE * torch.nn.functional.kl_div(
                student_log_probs, teacher_log_probs, reduction="sum", log_target=True
            )

        return compute_loss

    def _compute_teacher_outputs(self, targets: Ragged, batch: ChunkBatch) -> torch.Tensor:
        """Return the teacher's logits for `batch`, of shape (batch, output_frames, pdf_count)."""
        _, log_posteriors = self._teacher.log_likelihood_module.encode(batch.features)
        return log_posteriors


class PrecomputedDistillationLoss(DistillationLoss):
    """Distillation from a teacher with other input features.

    The targets are the teacher's precomputed last hidden layer, with one vector per input frame.
    """

    def _compute_teacher_outputs(self, targets: Ragged, batch: ChunkBatch) -> torch.Tensor:
        hidden = torch.from_numpy(targets.values[batch.frame_indices]).to(batch.features)
        return self._teacher.network.output(hidden)


def _apply_temperature(logits: torch.Tensor) -> torch.Tensor:
    """Return the log softmax of `logits` at the distillation temperature."""
    return (logits.float() / _TEMPERATURE).log_softmax(dim=2)
