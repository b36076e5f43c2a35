"""Forced alignment of utterances with a saved model, and validation of stored alignments."""

from pathlib import Path

import numpy as np

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.errors import FileError
from hybrid.core.ragged import Ragged
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.corpus.utterance import Utterance
from hybrid.features.store import FeatureArchive
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.fmllr_adaptation import FmllrAdapter, alignment_to_posteriors
from hybrid.gmm.forced_alignment import ForcedAligner
from hybrid.lang.lang import Lang
from hybrid.model.asr_model import AsrModel
from hybrid.search.k2_engine import K2Engine

ALIGNMENT_FAILURE_MESSAGE = "forced alignment failed. Check that the transcript matches the audio."

_FMLLR_ITERATIONS = 2

BatchAlignments = list[np.ndarray | None]
"""Transition ids of shape (output_frames,) for each utterance, or None where alignment failed."""


def align_utterances(
    model: AsrModel,
    lang: Lang,
    utterances: list[Utterance],
    raw_features: list[np.ndarray],
    k2_engine: K2Engine | None = None,
) -> BatchAlignments:
    """Align utterances to their transcripts. A SAT model aligns twice, with fMLLR estimated in between.

    Args:
        model: Model to align with.
        lang: Lexicon for the transcripts.
        utterances: Transcribed utterances. CMVN and fMLLR are estimated per speaker within this batch.
        raw_features: Extractor output of shape (time, dim) for each utterance.
        k2_engine: Runs the search in k2 instead of the built-in decoder.
    """
    word_ids = [lang.words_to_ids(utterance.words or ()) for utterance in utterances]
    aligner = ForcedAligner(word_ids, lang, model.transition_model, k2_engine)
    first_pass_model = model.first_pass or model
    features = compute_model_features(first_pass_model, utterances, raw_features)
    alignments = aligner(first_pass_model.acoustic_model, features)
    if model.first_pass:
        features = compute_model_features(model, utterances, raw_features, alignments)
        alignments = aligner(model.acoustic_model, features)
    return alignments


def get_gmm(model: AsrModel) -> AmDiagGmm:
    """Return the acoustic model of `model`, which must be a GMM."""
    assert isinstance(model.acoustic_model, AmDiagGmm)
    return model.acoustic_model


def compute_model_features(
    model: AsrModel,
    utterances: list[Utterance],
    raw_features: list[np.ndarray],
    alignments: BatchAlignments | None = None,
) -> Ragged:
    """Return the input features of the acoustic model, with shape (time, dim) for each utterance.

    The feature pipeline of `model` is applied to `raw_features`. A SAT model also needs `alignments`,
    from which one fMLLR transform per speaker is estimated and applied.
    """
    speakers = [utterance.speaker for utterance in utterances]
    features = Ragged.from_rows(model.front_end(raw_features, speakers))
    if not model.first_pass:
        return features
    assert alignments is not None
    adapter = FmllrAdapter(features, speakers)
    transition_id_to_pdf = model.transition_model.transition_id_to_pdf
    posteriors = [
        alignment_to_posteriors(transition_id_to_pdf[[] if alignment is None else alignment])
        for alignment in alignments
    ]
    adapter.update_transforms(get_gmm(model), model.transition_model, posteriors, _FMLLR_ITERATIONS)
    return adapter.features


def read_aligned_utterances(
    data_directory: Path, feature_archive: FeatureArchive, alignment_archive: ArrayArchive
) -> list[Utterance]:
    """Return the utterances of `data_directory` that are in both `feature_archive` and `alignment_archive`.

    Raises:
        FileError: No utterance is in both archives, or its frame counts in the two differ.
    """
    utterances = [
        utterance
        for utterance in read_transcribed_data_dir(data_directory)
        if utterance.id in feature_archive and utterance.id in alignment_archive
    ]
    if not utterances:
        message = "no utterance has an alignment. Use alignments of this data directory."
        raise FileError(data_directory, None, message)
    for utterance in utterances:
        frame_count = feature_archive.lengths[utterance.id]
        alignment_length = alignment_archive.lengths[utterance.id]
        if frame_count != alignment_length:
            message = (
                f"utterance {utterance.id} has {frame_count} frames, but its alignment has "
                f"{alignment_length}. Align the data again, or extract both feature types with the same "
                "--snip-edges and --frame-length."
            )
            raise FileError(feature_archive.directory, None, message)
    return utterances
