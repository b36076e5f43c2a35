"""The LF-MMI loss of padded minibatches of whole utterances, for any PyTorch training loop."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import HybridError
from hybrid.core.ragged import Ragged
from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.hmm.alignment import SupervisedFeatures, split_to_phones
from hybrid.hmm.alignment_archive import FrameAlignment
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import CENTER
from hybrid.lang.phones import WORD_BEGIN, WORD_END, WORD_SINGLETON, PhoneSet
from hybrid.nnet.losses.denominator import Denominator
from hybrid.nnet.losses.lfmmi import (
    DEFAULT_TOLERANCE_FRAMES,
    build_tree_and_phone_lm,
    compute_default_leak,
    make_chain_numerator_states,
)
from hybrid.nnet.losses.numerator import ChunkLayout, Numerator

_HEADER_FILE = "lfmmi_loss.json"
_TENSORS_FILE = "lfmmi_loss.safetensors"
_MAX_SAMPLE_FRAMES = 3_600_000  # ten hours: bounds the memory of tree building


class LfMmiLoss(nn.Module):
    """Lattice-free MMI: the denominator's log probability minus the numerator's. It has no parameters.

    The numerator sums the paths through an utterance's aligned phones, and the denominator all phone
    sequences. Create the loss with `from_alignments` or `load`. The trained network's outputs are
    log-likelihoods for decoding with a graph of `transition_model`, with no softmax and no priors.

    Args:
        transition_model: A model with the chain topology, whose pdfs the network predicts.
        phone_lm: The denominator LM, of shape (leaves + 1, leaves): the bigram probabilities after each
            tree leaf, then the unigram.
        tolerance: The number of input frames by which the numerator may shift a phone from its alignment.

    Raises:
        HybridError: `phone_lm` does not match `transition_model`, or `tolerance` is negative.
    """

    transition_model: TransitionModel
    phone_lm: np.ndarray
    tolerance: int
    denominator: Denominator

    def __init__(
        self,
        transition_model: TransitionModel,
        phone_lm: ArrayLike,
        tolerance: int = DEFAULT_TOLERANCE_FRAMES,
    ) -> None:
        super().__init__()
        if transition_model.topology != "chain":
            raise HybridError(
                f"transition_model has the topology '{transition_model.topology}', not 'chain'."
            )
        if not isinstance(tolerance, Integral) or tolerance < 0:
            raise HybridError(f"tolerance is {tolerance!r}. Use an integer of at least 0.")
        self.transition_model = transition_model
        self.phone_lm = to_numpy(phone_lm).astype(np.float32)
        self.tolerance = int(tolerance)
        leaf_count = transition_model.tree.pdf_count
        if self.phone_lm.shape != (leaf_count + 1, leaf_count) or not (self.phone_lm > 0).all():
            raise HybridError(
                f"phone_lm has shape {self.phone_lm.shape}. "
                f"Pass positive probabilities of shape {(leaf_count + 1, leaf_count)}."
            )
        self.denominator = Denominator(self.phone_lm)

    @classmethod
    def from_alignments(
        cls,
        alignments: Mapping[str, FrameAlignment],
        features: Mapping[str, ArrayLike],
        leaves: int | None = None,
        leak: float | None = None,
        tolerance: int = DEFAULT_TOLERANCE_FRAMES,
    ) -> Self:
        """Build a left-biphone tree and a phone LM from the utterances that are in both mappings.

        At most about ten hours of them are used, evenly spaced.

        Args:
            alignments: Alignments by utterance id, such as the result of `load_alignments`.
            features: Arrays or tensors of shape (frames, dim) by utterance id, for clustering the tree.
            leaves: The maximum number of tree leaves. Each phone has at least one, and each leaf two pdfs.
                None is the square root of the number of aligned phones.
            leak: The interpolation weight of the unigram in the phone LM, from 0 to 1. None is
                700 / (700 + the number of distinct word pronunciations).
            tolerance: The number of input frames by which the numerator may shift a phone.

        Raises:
            HybridError: The mappings have no utterance in common, an utterance's features do not match its
                alignment, or an option is out of range.
        """
        if leaves is not None and (not isinstance(leaves, Integral) or leaves < 1):
            raise HybridError(f"leaves is {leaves!r}. Use an integer of at least 1, or None.")
        if leak is not None and not 0 <= leak <= 1:
            raise HybridError(f"leak is {leak!r}. Use a number from 0 to 1, or None.")
        alignment_model, sample = _read_sample(alignments, features)
        if leak is None:
            leak = compute_default_leak(_count_pronunciations(alignment_model, sample.alignments))
        transition_model, phone_lm = build_tree_and_phone_lm(alignment_model, sample, leaves, leak)
        return cls(transition_model, phone_lm, tolerance)

    @property
    def pdf_count(self) -> int:
        """The output dimension that the network must have."""
        return self.transition_model.pdf_count

    @property
    def subsampling_factor(self) -> int:
        """The number of input frames per output frame of the network, which is 3."""
        return self.transition_model.subsampling_factor

    def forward(
        self,
        scores: torch.Tensor | np.ndarray,
        alignments: Sequence[FrameAlignment],
        output_lengths: ArrayLike | None = None,
        reduction: Literal["mean", "sum"] = "mean",
    ) -> torch.Tensor:
        """Return the loss of a minibatch, as a float32 scalar. Lower is better, and 0 is the minimum.

        Padding affects neither the value nor the gradient. An utterance with no path within the tolerance
        is ignored.

        Args:
            scores: Unnormalized network outputs of shape (batch, output_frames, pdf_count), padded at the
                end to the longest utterance.
            alignments: The alignment of each utterance, with one element per input frame.
            output_lengths: The number of output frames of each utterance: a third of its input frames,
                rounded either way. None rounds down, and so ignores a final partial frame.
            reduction: `mean` divides by the number of output frames, and `sum` does not.

        Raises:
            HybridError: The arguments disagree in shape, length or phone set, `scores` is on another device
                than this module, or it is not finite outside the padding.
        """
        if reduction not in ("mean", "sum"):
            raise HybridError(f"reduction is {reduction!r}. Use 'mean' or 'sum'.")
        alignment_model, transition_ids = _concatenate_alignments(alignments)
        if alignment_model.phones != self.transition_model.phones:
            raise HybridError(
                f"alignments have the phones {' '.join(alignment_model.phones)}, "
                f"but this loss has {' '.join(self.transition_model.phones)}."
            )
        scores = torch.as_tensor(scores)
        self._validate_scores(scores, len(alignments))
        lengths = self._resolve_output_lengths(
            output_lengths, np.diff(transition_ids.offsets), scores.shape[1]
        )
        layout = self._make_layout(transition_ids.offsets, lengths)
        is_padding = torch.from_numpy(np.asarray(layout.is_padding)).to(scores.device)
        scores = self.denominator.replace_padding(scores[:, : lengths.max()].float(), is_padding)
        if not scores.isfinite().all():
            batch_index, frame, _ = (~scores.isfinite()).nonzero()[0].tolist()
            raise HybridError(f"scores[{batch_index}, {frame}] contains NaN or infinity.")

        segments = split_to_phones(alignment_model, transition_ids)
        states = make_chain_numerator_states(segments, self.transition_model, self.phone_lm)
        numerator = Numerator(states, layout, self.tolerance, scores)
        denominator_log_prob = self.denominator.compute_log_prob(scores, numerator.has_valid_path)
        loss = denominator_log_prob - numerator.compute_log_prob()
        if reduction == "sum":
            return loss
        frame_count = (~is_padding & numerator.has_valid_path[:, None]).sum()
        return loss / frame_count.clamp(min=1)

    def _validate_scores(self, scores: torch.Tensor, batch_size: int) -> None:
        if scores.ndim != 3 or len(scores) != batch_size or scores.shape[2] != self.pdf_count:
            raise HybridError(
                f"scores has shape {tuple(scores.shape)}. Expected (batch, output_frames, pdf_count), "
                f"with batch = len(alignments) = {batch_size} and pdf_count = {self.pdf_count}."
            )
        if scores.device != self.denominator.bigram.device:
            raise HybridError(
                f"scores is on {scores.device}, but the loss is on {self.denominator.bigram.device}. "
                "Move the loss with .to(device)."
            )

    def _resolve_output_lengths(
        self, output_lengths: ArrayLike | None, input_lengths: np.ndarray, padded_length: int
    ) -> np.ndarray:
        """Return the number of output frames of each utterance, after checking it against `padded_length`."""
        min_lengths = np.maximum(input_lengths // self.subsampling_factor, 1)
        max_lengths = -(-input_lengths // self.subsampling_factor)
        if output_lengths is None:
            if not min_lengths.max() <= padded_length <= max_lengths.max():
                raise HybridError(
                    f"scores has {padded_length} output frames, but the longest alignment has "
                    f"{input_lengths.max()} input frames. Subsample by {self.subsampling_factor}, "
                    "and pass output_lengths if scores has extra padding."
                )
            return min_lengths
        lengths = to_numpy(output_lengths)
        if (
            lengths.shape != input_lengths.shape
            or not ((lengths == min_lengths) | (lengths == max_lengths)).all()
        ):
            raise HybridError(
                f"output_lengths is {lengths.tolist()}. Expected the input lengths {input_lengths.tolist()} "
                f"divided by {self.subsampling_factor}, rounded either way."
            )
        if lengths.max() > padded_length:
            raise HybridError(
                f"output_lengths is {lengths.tolist()}, but scores has {padded_length} output frames."
            )
        return lengths.astype(np.int64)

    def _make_layout(self, row_splits: np.ndarray, output_lengths: np.ndarray) -> ChunkLayout:
        """Return the layout of one padded chunk for each utterance that `row_splits` delimits."""
        utterance_bounds = np.column_stack([row_splits[:-1], row_splits[1:] - 1])
        output_frames = np.arange(output_lengths.max())
        center_offsets = output_frames * self.subsampling_factor + self.subsampling_factor // 2
        return ChunkLayout(
            frame_indices=np.minimum(utterance_bounds[:, :1] + center_offsets, utterance_bounds[:, 1:]),
            utterance_bounds=utterance_bounds,
            is_at_utterance_bounds=np.ones(utterance_bounds.shape, bool),
            is_padding=output_frames >= output_lengths[:, None],
        )

    def save(self, directory: str | Path) -> None:
        """Write the transition model, phone LM and tolerance to `directory`, which is created if missing."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        self.transition_model.save(directory)
        save_header(directory / _HEADER_FILE, tolerance=self.tolerance)
        save_tensors(directory / _TENSORS_FILE, {"phone_lm": self.phone_lm})

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """Load the loss that `save` wrote to `directory`, onto the CPU."""
        directory = Path(directory)
        tolerance = load_header(directory / _HEADER_FILE)["tolerance"]
        phone_lm = load_tensors(directory / _TENSORS_FILE)["phone_lm"]
        return cls(TransitionModel.load(directory), phone_lm, tolerance)


def _concatenate_alignments(alignments: Sequence[FrameAlignment]) -> tuple[TransitionModel, Ragged]:
    """Validate `alignments`, and return their common transition model and their transition ids."""
    if not isinstance(alignments, Sequence) or not alignments:
        raise HybridError(f"alignments is {alignments!r:.80}. Pass a non-empty list of FrameAlignment.")
    for index, alignment in enumerate(alignments):
        if not isinstance(alignment, FrameAlignment):
            raise HybridError(
                f"alignments[{index}] has the type {type(alignment).__name__}, not FrameAlignment."
            )
        if alignment.transition_model.signature != alignments[0].transition_model.signature:
            raise HybridError(f"alignments[{index}] and alignments[0] have different transition models.")
    model = alignments[0].transition_model
    if model.topology == "ctc":
        raise HybridError(
            "alignments have the topology 'ctc', which has no phone boundaries. Align with a GMM."
        )
    transition_ids = Ragged.from_rows([alignment.transition_ids for alignment in alignments])
    is_phone_start = np.isin(transition_ids.offsets[:-1], split_to_phones(model, transition_ids).start_frames)
    if not is_phone_start.all():
        raise HybridError(
            f"alignments[{is_phone_start.argmin()}] starts inside a phone. Pass whole utterances."
        )
    return model, transition_ids


def _read_sample(
    alignments: Mapping[str, FrameAlignment], features: Mapping[str, ArrayLike]
) -> tuple[TransitionModel, SupervisedFeatures]:
    """Return the alignments' transition model, and evenly spaced utterances that are in both mappings."""
    for name, mapping in (("alignments", alignments), ("features", features)):
        if not isinstance(mapping, Mapping):
            raise HybridError(
                f"{name} has the type {type(mapping).__name__}. Pass a mapping by utterance id."
            )
    utterance_ids = [utterance_id for utterance_id in alignments if utterance_id in features]
    if not utterance_ids:
        raise HybridError(
            f"alignments ({len(alignments)}) and features ({len(features)}) have no utterance id in common."
        )
    total_frames = sum(len(alignments[utterance_id]) for utterance_id in utterance_ids)
    utterance_ids = utterance_ids[:: -(-total_frames // _MAX_SAMPLE_FRAMES)]
    sampled_alignments = [alignments[utterance_id] for utterance_id in utterance_ids]
    alignment_model, transition_ids = _concatenate_alignments(sampled_alignments)

    matrices = [to_numpy(features[utterance_id]).astype(np.float32) for utterance_id in utterance_ids]
    for utterance_id, alignment, matrix in zip(utterance_ids, sampled_alignments, matrices, strict=True):
        if matrix.ndim != 2 or matrix.shape != (len(alignment), matrices[0].shape[1]):
            raise HybridError(
                f"features['{utterance_id}'] has shape {matrix.shape}. Expected ({len(alignment)}, dim): "
                "the frames of its alignment, and the same dim for all utterances."
            )
        if not np.isfinite(matrix).all():
            raise HybridError(f"features['{utterance_id}'] contains NaN or infinity.")
    return alignment_model, SupervisedFeatures(Ragged.from_rows(matrices), transition_ids)


def _count_pronunciations(alignment_model: TransitionModel, alignments: Ragged) -> int:
    """Return the number of distinct word pronunciations in `alignments`, about the vocabulary size."""
    phone_ids = split_to_phones(alignment_model, alignments).phone_contexts[:, CENTER]
    word_positions = PhoneSet(alignment_model.phones).positions[phone_ids]
    first_indices = np.flatnonzero(np.isin(word_positions, (WORD_BEGIN, WORD_SINGLETON)))
    last_indices = np.flatnonzero(np.isin(word_positions, (WORD_END, WORD_SINGLETON)))
    word_ranges = zip(
        first_indices, last_indices, strict=False
    )  # a truncated alignment may end inside a word
    return len({phone_ids[first : last + 1].tobytes() for first, last in word_ranges})
