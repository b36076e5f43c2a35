"""Unsupervised speaker adaptation of an LF-MMI network, by self-training on first-pass pseudo-labels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybrid.core.batching import split_by_size
from hybrid.core.errors import FileError
from hybrid.core.ragged import Ragged
from hybrid.corpus.split import shuffle_by_hash
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.decoding.speech_scoring import transform_speech_runs
from hybrid.features.endpointer import SpeechRuns
from hybrid.hmm.alignment import SupervisedFeatures, upsample_alignment
from hybrid.hmm.transition_model import TransitionModel, is_state_entry
from hybrid.lang.lang import Lang
from hybrid.lattice.forward_backward import find_shortest_path
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.options import SelfTrainingOptions
from hybrid.nnet.train.self_training import self_train_on_speaker

_MIN_ADAPTATION_FRAMES = 1_000
_MAX_ADAPTATION_FRAMES = 180_000


class SpeakerAdapter:
    """Adapts `model` to one speaker at a time.

    The pseudo-labels are the best paths in the decode directory `first_pass_directory`. Reference
    transcripts are never read.
    """

    def __init__(
        self, model: AsrModel, lang: Lang, first_pass_directory: Path, options: SelfTrainingOptions
    ) -> None:
        self._model = model
        self._lang = lang
        self._first_pass = DecodeDirectory(first_pass_directory)
        self._options = options
        model_directory = self._first_pass.input_directories["model"]
        if TransitionModel.load(model_directory).signature != model.transition_model.signature:
            raise FileError(
                first_pass_directory,
                None,
                f"the first pass was decoded with another model, {model_directory}. "
                "Decode it with the model to adapt.",
            )
        if not isinstance(model.acoustic_model, TorchAcousticModel) or model.acoustic_model.phone_lm is None:
            raise FileError(
                model_directory,
                None,
                "speaker adaptation requires a PyTorch LF-MMI network with its phone LM. "
                "Specify a model such as exp/dnn_lfmmi, or run the recipe with --adapt false.",
            )
        self._acoustic_model = model.acoustic_model

    def adapt_model(self, utterances: Sequence[Utterance], speech_runs: list[SpeechRuns]) -> AsrModel:
        """Return a copy of the model adapted to `utterances`.

        `utterances` are those of one speaker, and `speech_runs` their extractor outputs. If those that the
        first pass decoded have fewer than `_MIN_ADAPTATION_FRAMES` speech frames, the model itself is
        returned.
        """
        model = self._model
        decoded_ids = self._first_pass.lattices.utterance_ids
        speakers = [utterance.speaker for utterance in utterances]
        normalized_runs = transform_speech_runs(model.front_end, speech_runs, speakers)
        runs_by_id = dict(zip((utterance.id for utterance in utterances), normalized_runs, strict=True))
        utterance_ids = [
            utterance.id for utterance in shuffle_by_hash(utterances) if utterance.id in decoded_ids
        ]
        frame_counts = [sum(map(len, runs_by_id[utterance_id].features)) for utterance_id in utterance_ids]
        if sum(frame_counts) < _MIN_ADAPTATION_FRAMES:
            return model
        first_shard = split_by_size(frame_counts, _MAX_ADAPTATION_FRAMES)[0]
        features = []
        alignments = []
        for utterance_id in utterance_ids[: first_shard.stop]:
            runs = runs_by_id[utterance_id]
            alignment = self._get_best_alignment(utterance_id, runs.frame_count)
            for run_features, start_frame in zip(runs.features, runs.start_frames, strict=True):
                features.append(run_features)
                alignments.append(
                    _start_with_state_entry(alignment[start_frame : start_frame + len(run_features)])
                )
        adaptation_data = SupervisedFeatures(Ragged.from_rows(features), Ragged.from_rows(alignments))
        acoustic_model = self_train_on_speaker(
            self._acoustic_model,
            model.transition_model,
            self._lang,
            adaptation_data,
            model.front_end.feature_type,
            self._options,
        )
        return replace(model, acoustic_model=acoustic_model)

    def _get_best_alignment(self, utterance_id: str, frame_count: int) -> np.ndarray:
        """Return the transition ids of the first-pass best path, upsampled to `frame_count` input frames."""
        word_lattice = self._first_pass.lattices[utterance_id]
        best_path = find_shortest_path(word_lattice.lattice, self._first_pass.scoring_parameters.weights)
        _, transition_ids = word_lattice.arc_tids.gather_rows(best_path)
        subsampling_factor = self._model.transition_model.subsampling_factor
        output_frame_count = math.ceil(frame_count / subsampling_factor)
        if len(transition_ids) != output_frame_count:
            raise FileError(
                self._first_pass.path,
                None,
                f"the lattice of {utterance_id} has {len(transition_ids)} output frames, but its audio has "
                f"{output_frame_count}. Decode the first pass again.",
            )
        return upsample_alignment(transition_ids, subsampling_factor)[:frame_count]


def _start_with_state_entry(transition_ids: np.ndarray) -> np.ndarray:
    """Return a copy of an alignment slice in which a leading self-loop is replaced by its state's entry."""
    transition_ids = transition_ids.copy()
    if not is_state_entry(transition_ids[0]):
        transition_ids[0] += 1
    return transition_ids
