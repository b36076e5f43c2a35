"""Lattice-based discriminative training: sMBR, MPE and MMI, with lattices generated on the fly."""

import numpy as np
import torch

from hybrid.core.ragged import Ragged
from hybrid.execution.parallel_map import map_in_threads
from hybrid.graph.decoding_graph import compile_graph
from hybrid.graph.hclg import compose_hclg, compose_lg
from hybrid.hmm.alignment import SupervisedFeatures, split_to_phones
from hybrid.hmm.tree import CENTER
from hybrid.lang.phones import WORD_BEGIN, WORD_SINGLETON
from hybrid.lattice.concat_split import concatenate_lattices
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.nnet.data.chunk_sampler import ChunkBatch
from hybrid.nnet.losses.base import CriterionContext, LossFunction, NetworkOutput
from hybrid.nnet.losses.cross_entropy import CrossEntropyFineTuning
from hybrid.nnet.losses.differentiable_lattice import DifferentiableLattice
from hybrid.search.beam_search import BeamSearch
from hybrid.search.raw_lattice import Lattice
from hybrid.search.token_passing import BeamSearchConfig

_SEARCH_CONFIG = BeamSearchConfig(
    acoustic_scale=0.1, beam=11.0, lattice_beam=6.0, max_active=1000, min_active=20
)


class LatticeCriterion(CrossEntropyFineTuning):
    """Base class of sMBR, MPE and MMI, with cross-entropy regularization.

    Denominator lattices are generated for each minibatch, so they always reflect the current network. The
    LM is a unigram of the training words, because a higher-order LM would prune competing hypotheses.
    """

    def __init__(self, context: CriterionContext, sample: SupervisedFeatures) -> None:
        super().__init__(context, sample)
        vocabulary = {word for transcript in context.transcripts for word in transcript}
        lg_fst = compose_lg(context.lang, train_kneser_ney(context.transcripts, vocabulary, order=1))
        hclg_fst = compose_hclg(lg_fst, self.transition_model)
        self._graph = compile_graph(hclg_fst, self.transition_model.transition_id_to_pdf)

    def find_cut_points(self, alignments: Ragged) -> np.ndarray:
        """Return the first frame of each word in `alignments`, since lattice paths consist of whole words."""
        segments = split_to_phones(self.transition_model, alignments)
        word_positions = self.context.lang.phones.positions[segments.phone_contexts[:, CENTER]]
        return segments.start_frames[(word_positions == WORD_BEGIN) | (word_positions == WORD_SINGLETON)]

    def make_loss_function(self, alignments: Ragged) -> LossFunction:
        compute_cross_entropy = super().make_loss_function(alignments)
        cross_entropy_weight = self.context.options.cross_entropy
        acoustic_scale = _SEARCH_CONFIG.acoustic_scale

        def compute_loss(output: NetworkOutput, batch: ChunkBatch) -> torch.Tensor:
            scores = output.logits.float() - torch.from_numpy(self.log_priors).to(output.logits.device)
            batch_size, frame_count = batch.frame_indices.shape
            lattices = list(map_in_threads(self.generate_lattice, scores.detach().cpu().numpy()))
            batch_lattice = concatenate_lattices(lattices, range(0, batch_size * frame_count, frame_count))
            scaled_scores = acoustic_scale * scores.flatten(0, 1)
            denominator = DifferentiableLattice(
                batch_lattice, self.transition_model.transition_id_to_pdf, scaled_scores
            )
            alignment = alignments.values[batch.frame_indices].ravel()
            # As in Kaldi, the gradient is not scaled by the acoustic scale.
            lattice_loss = self.compute_lattice_loss(denominator, alignment, scaled_scores) / acoustic_scale
            return lattice_loss + cross_entropy_weight * compute_cross_entropy(output, batch)

        return compute_loss

    def generate_lattice(self, scores: np.ndarray) -> Lattice:
        """Decode the log-likelihoods `scores` (frame_count, pdf_count) to a denominator lattice."""
        search = BeamSearch.get_thread_local()
        search.init_decoding(self._graph, _SEARCH_CONFIG)
        search.advance_decoding(scores)
        return search.get_raw_lattice()

    def compute_lattice_loss(
        self, denominator: DifferentiableLattice, alignment: np.ndarray, scores: torch.Tensor
    ) -> torch.Tensor:
        """Return the loss summed over frames.

        Args:
            denominator: The denominator lattice, weighted by `scores`.
            alignment: The reference transition id of each frame.
            scores: Scaled log-likelihoods of shape (frame_count, pdf_count).
        """
        raise NotImplementedError


class SmbrLoss(LatticeCriterion):
    """State-level minimum Bayes risk: the expected number of frames with a wrong pdf.

    All non-speech pdfs form one class.
    """

    def get_accuracy_classes(self) -> np.ndarray:
        """Return the class of each transition id. A frame is correct if its class is the reference's."""
        is_speech = self.context.lang.phones.is_speech[self.transition_model.transition_id_to_phone]
        return np.where(is_speech, self.transition_model.transition_id_to_pdf, -1)

    def compute_lattice_loss(
        self, denominator: DifferentiableLattice, alignment: np.ndarray, scores: torch.Tensor
    ) -> torch.Tensor:
        classes = self.get_accuracy_classes()
        is_correct = classes[denominator.transition_ids] == classes[alignment[denominator.arc_frames]]
        return len(alignment) - denominator.compute_expected_accuracy(is_correct)


class MpeLoss(SmbrLoss):
    """Minimum phone frame error, as in Kaldi's MPFE: the expected number of frames with a wrong phone."""

    def get_accuracy_classes(self) -> np.ndarray:
        return self.context.lang.phones.base_indices[self.transition_model.transition_id_to_phone]


class MmiLoss(LatticeCriterion):
    """Maximum mutual information: the negative log posterior of the alignment, without its graph cost.

    As with Kaldi's `--drop-frames`, a frame whose reference pdf is not in the denominator lattice gets no
    gradient, because the search has pruned the reference there.
    """

    def compute_lattice_loss(
        self, denominator: DifferentiableLattice, alignment: np.ndarray, scores: torch.Tensor
    ) -> torch.Tensor:
        reference_pdf_ids = self.transition_model.transition_id_to_pdf[alignment]
        arc_pdf_ids = self.transition_model.transition_id_to_pdf[denominator.transition_ids]
        frame_weights = np.zeros(len(alignment))
        frame_weights[denominator.arc_frames[arc_pdf_ids == reference_pdf_ids[denominator.arc_frames]]] = 1

        pdf_indices = torch.from_numpy(reference_pdf_ids).to(scores.device, torch.long)
        reference_scores = scores.gather(1, pdf_indices[:, None])[:, 0]
        # This keeps the values, and multiplies their gradient by `frame_weights`.
        reference_scores = reference_scores.detach().lerp(
            reference_scores, denominator.to_tensor(frame_weights)
        )
        return denominator.compute_log_prob(frame_weights[denominator.arc_frames]) - reference_scores.sum()
