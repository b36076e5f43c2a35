"""The base class of training criteria, and the records that they exchange with the trainer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hybrid.core.ragged import Ragged
from hybrid.execution.torch_device import TorchDevice
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.numerator import ChunkLayout, Numerator, NumeratorStates
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.models.acoustic_network import AcousticNetwork


@dataclass(frozen=True)
class CriterionContext:
    """The inputs from which a criterion is constructed.

    Attributes:
        transcripts: The words of each training utterance.
        transition_model: The model that defines the transition ids or token ids of the targets.
        phone_lm: The denominator LM, if `transition_model` belongs to a trained LF-MMI model.
    """

    lang: Lang
    transcripts: Sequence[Sequence[str]]
    transition_model: TransitionModel
    options: CriterionOptions
    label_smoothing: float
    phone_lm: np.ndarray | None = None


class TrainingDefaults(NamedTuple):
    """A criterion's default learning rate, and its default epoch count as a function of the data size."""

    learning_rate: float
    one_hour_epochs: int
    hours_exponent: float
    max_epochs: int

    def compute_epoch_count(self, hours: float) -> int:
        """Return `one_hour_epochs / hours**hours_exponent`, clipped to 10% to 100% of `max_epochs`."""
        epoch_count = self.one_hour_epochs / hours**self.hours_exponent
        min_epochs = max(self.max_epochs / 10, 1)
        return round(min(max(epoch_count, min_epochs), self.max_epochs))


class NetworkOutput(NamedTuple):
    """The last hidden layer and the logits of a minibatch."""

    hidden: torch.Tensor  # (batch, output_frames, hidden_dim)
    logits: torch.Tensor  # (batch, output_frames, pdf_count)


LossFunction = Callable[[NetworkOutput, ChunkBatch], torch.Tensor]  # returns the sum over the minibatch


class Criterion(nn.Module):
    """Base class of training criteria. A criterion's own parameters are trained with the network's.

    Args:
        context: The lexicon, transcripts, transition model and options.
        sample: A shard of the training data, from which to estimate trees and priors. It is too large
            to retain.

    Attributes:
        is_framewise: Whether the loss of each output frame is independent of the others.
        needs_trained_outputs: Whether the output layer must already be trained on the same pdfs.
        needs_whole_utterances: Whether utterances must not be split into chunks.
        transition_model: The model whose pdfs the network predicts.
        phone_lm: The LF-MMI denominator LM to store with the network.
        skipped_chunk_count: The number of chunks that had no valid path through their transcript.
    """

    training_defaults: TrainingDefaults
    is_framewise = False
    needs_trained_outputs = False
    needs_whole_utterances = False
    transition_model: TransitionModel
    phone_lm: np.ndarray | None = None

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures | None = None) -> None:
        super().__init__()
        self.context = context
        self.skipped_chunk_count: int | torch.Tensor = 0

    @cached_property
    def log_priors(self) -> np.ndarray:
        """The values, of shape (pdf_count,), that decoding subtracts from log posteriors. Zero by default."""
        return np.zeros(self.transition_model.pdf_count, np.float32)

    def add_auxiliary_layers(self, hidden_dim: int) -> None:
        """Create any layers that read the network's last hidden layer, of dimension `hidden_dim`."""

    def find_cut_points(self, alignments: Ragged) -> np.ndarray | None:
        """Return the indices into `alignments.values` at which a chunk may start, or None for any frame."""
        return None

    def make_numerator(
        self, states: NumeratorStates, batch: ChunkBatch, default_tolerance: int, scores: torch.Tensor
    ) -> Numerator:
        """Run the numerator forward-backward for `batch`, and count the chunks without a valid path.

        `default_tolerance`, in input frames, applies unless the options set a tolerance. `scores` has shape
        (batch, output_frames, pdf_count).
        """
        tolerance = self.context.options.tolerance
        layout = ChunkLayout(batch.frame_indices, batch.utterance_bounds, batch.is_at_utterance_bounds)
        numerator = Numerator(states, layout, default_tolerance if tolerance is None else tolerance, scores)
        self.skipped_chunk_count = self.skipped_chunk_count + (~numerator.has_valid_path).sum()
        return numerator

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        """Return the loss function for minibatches of one data shard.

        `alignments` has one row per utterance of the shard: a transition id for each input frame, or the
        token ids of the transcript for an end-to-end criterion.
        """
        raise NotImplementedError

    def build_acoustic_model(self, network: AcousticNetwork, torch_device: TorchDevice) -> TorchAcousticModel:
        """Return the trained `network` with this criterion's priors and phone LM, on `torch_device`."""
        return TorchAcousticModel(network, self.log_priors, torch_device, self.phone_lm)
