"""Frame-level cross-entropy against the aligned pdfs."""

import numpy as np
import torch

from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.nnet.acoustic_model import compute_log_priors
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import Criterion, CriterionContext, LossFunction, NetworkOutput, TrainingDefaults


class CrossEntropyLoss(Criterion):
    """Frame-level cross-entropy. The pdf priors are estimated from the alignments in `sample`."""

    training_defaults = TrainingDefaults(0.003, one_hour_epochs=12, hours_exponent=0.8, max_epochs=20)
    is_framewise = True

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures) -> None:
        super().__init__(context, sample)
        self.transition_model = context.transition_model
        pdf_ids = self.transition_model.transition_id_to_pdf[sample.alignments.values]
        self.log_priors = compute_log_priors(np.bincount(pdf_ids, minlength=self.transition_model.pdf_count))

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            pdf_ids = self.transition_model.transition_id_to_pdf[alignments.values[batch.frame_indices]]
            return torch.nn.functional.cross_entropy(
                output.logits.flatten(0, 1),
                torch.from_numpy(pdf_ids).flatten().to(output.logits.device, torch.long),
                reduction="sum",
                label_smoothing=self.context.label_smoothing,
            )

        return compute_loss


class CrossEntropyFineTuning(CrossEntropyLoss):
    """Cross-entropy for a trained network, with a default learning rate of 0.0005.

    The lattice criteria inherit these training defaults, so this criterion is their baseline.
    """

    training_defaults = TrainingDefaults(0.0005, one_hour_epochs=3, hours_exponent=0.45, max_epochs=4)
    is_framewise = False
    needs_trained_outputs = True
