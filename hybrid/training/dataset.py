"""Training and validation data of an acoustic network: features with alignments or token sequences."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.batching import split_by_size
from hybrid.core.errors import FileError, HybridError, report_failures
from hybrid.core.ragged import Ragged
from hybrid.core.serialization import load_header
from hybrid.corpus.datadir import read_data_dir, read_transcribed_data_dir
from hybrid.corpus.split import shuffle_by_hash
from hybrid.corpus.utterance import Utterance, batch_by_speaker
from hybrid.execution.device_options import DeviceOptions
from hybrid.features.augmentation.nonspeech import MAX_NONSPEECH_S, extract_nonspeech_features
from hybrid.features.extractor import FRAME_SHIFT_S
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.registry import PRETRAINED, parse_feature_options
from hybrid.features.store import FRAMES_PER_HOUR, FeatureArchive, extract_features, open_cached_features
from hybrid.graph.hclg_graph import require_same_phones
from hybrid.hmm.alignment import SupervisedFeatures, join_with_silence
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.phones import OPTIONAL_SILENCE
from hybrid.lang.tokenizer import Tokenizer, is_token_inventory
from hybrid.model.asr_model import AsrModel, require_three_state_topology
from hybrid.model.provenance import Provenance
from hybrid.training.alignment import align_utterances, read_aligned_utterances
from hybrid.training.config import TrainingDirectories
from hybrid.training.nonspeech_insertion import NonspeechInserter, TrainingExample

AUGMENTATION_HEADER = "versions.json"

_READ_BATCH_FRAMES = FRAMES_PER_HOUR // 10
_MAX_DEV_UTTERANCES = 200
_MAX_END_TO_END_DURATION_S = 60  # The memory use of CTC and attention is quadratic in the duration.


def get_shard_frame_count(feature_type: str) -> int:
    """Return the target size in frames of an in-memory shard with features of `feature_type`."""
    hours = 3 if feature_type == PRETRAINED else 10
    return hours * FRAMES_PER_HOUR


def is_within_end_to_end_limit(frame_count: int) -> bool:
    """Return whether `frame_count` input frames last at most `_MAX_END_TO_END_DURATION_S` seconds."""
    return frame_count * FRAME_SHIFT_S <= _MAX_END_TO_END_DURATION_S


class TargetSource(Protocol):
    """Provides the training targets of utterances, whose labels `transition_model` defines."""

    transition_model: TransitionModel

    def select_utterances(self, data_directory: Path, feature_archive: FeatureArchive) -> list[Utterance]:
        """Return the utterances of `data_directory` that are in `feature_archive` and have targets."""

    def read_targets(self, utterances: Sequence[Utterance]) -> list[np.ndarray]:
        """Return a 1-D integer array of targets for each of the selected training `utterances`."""

    def compute_targets(
        self, utterances: Sequence[Utterance], frame_counts: Sequence[int]
    ) -> Sequence[np.ndarray | None]:
        """Return targets for `utterances` outside the training set, or None for an unusable utterance.

        `frame_counts` has the number of input frames of each utterance.
        """

    def join_targets(self, left: np.ndarray, silence_frame_count: int, right: np.ndarray) -> np.ndarray:
        """Return the targets of two parts, either of which may be empty, with silent frames between them."""


class AlignmentTargets:
    """Frame-level targets of a hybrid model: the transition ids in an alignment directory."""

    def __init__(self, alignment_directory: Path, lang: Lang, device_options: DeviceOptions) -> None:
        self._lang = lang
        self._alignment_model = AsrModel.load(alignment_directory, device_options)
        self._archive = ArrayArchive(alignment_directory, ALIGNMENT_ARCHIVE)
        self.transition_model = self._alignment_model.transition_model
        require_same_phones(self.transition_model, lang)
        require_three_state_topology(self.transition_model, alignment_directory)

    def select_utterances(self, data_directory: Path, feature_archive: FeatureArchive) -> list[Utterance]:
        """Return the utterances of `data_directory` that are in `feature_archive` and have an alignment."""
        return read_aligned_utterances(data_directory, feature_archive, self._archive)

    def read_targets(self, utterances: Sequence[Utterance]) -> list[np.ndarray]:
        """Return the stored transition ids, of shape (time,), for each of `utterances`."""
        return self._archive.read(utterance.id for utterance in utterances)

    def compute_targets(
        self, utterances: Sequence[Utterance], frame_counts: Sequence[int]
    ) -> Sequence[np.ndarray | None]:
        """Align `utterances` with the model that produced the training alignments.

        An entry is None if alignment fails, or if its length differs from its entry in `frame_counts`.
        """
        raw_features = extract_features(self._alignment_model.front_end.extractor, utterances, {})
        alignments = align_utterances(
            self._alignment_model, self._lang, list(utterances), list(raw_features.values())
        )
        return [
            alignment if alignment is not None and len(alignment) == frame_count else None
            for alignment, frame_count in zip(alignments, frame_counts, strict=True)
        ]

    def join_targets(self, left: np.ndarray, silence_frame_count: int, right: np.ndarray) -> np.ndarray:
        """Return the alignments `left` and `right` with `silence_frame_count` frames of silence between."""
        return join_with_silence(self.transition_model, left, silence_frame_count, right, OPTIONAL_SILENCE)


class TokenTargets:
    """Sequence-level targets of an end-to-end model: the token ids of each transcript."""

    def __init__(self, lang: Lang) -> None:
        if not is_token_inventory(lang.phones.names):
            raise HybridError(
                "LANG has phones, but end-to-end training needs tokens. Convert it with "
                "'hybrid prepare-units'."
            )
        self.transition_model = TransitionModel.from_ctc_topology(lang.phones.names, lang.phones.base_indices)
        self._tokenizer = Tokenizer(lang.phones)

    def select_utterances(self, data_directory: Path, feature_archive: FeatureArchive) -> list[Utterance]:
        """Return the utterances of `data_directory` that are in `feature_archive`.

        Those longer than `_MAX_END_TO_END_DURATION_S` are reported and omitted.
        """
        utterances = [
            utterance
            for utterance in read_transcribed_data_dir(data_directory)
            if utterance.id in feature_archive
        ]
        message = (
            f"its duration exceeds the end-to-end limit of {_MAX_END_TO_END_DURATION_S} s. "
            "Segment it, or pass --end-to-end none."
        )
        failures = {
            utterance.id: message
            for utterance in utterances
            if not is_within_end_to_end_limit(feature_archive.lengths[utterance.id])
        }
        report_failures(failures, len(utterances), "train on")
        return [utterance for utterance in utterances if utterance.id not in failures]

    def read_targets(self, utterances: Sequence[Utterance]) -> list[np.ndarray]:
        """Return the token ids, of shape (token_count,), for each of `utterances`."""
        return [np.array(self._tokenizer.encode(utterance.words or ()), np.int64) for utterance in utterances]

    def compute_targets(
        self, utterances: Sequence[Utterance], frame_counts: Sequence[int]
    ) -> Sequence[np.ndarray | None]:
        """Return the token ids of each of `utterances`.

        An entry is None if the duration of its entry in `frame_counts` exceeds `_MAX_END_TO_END_DURATION_S`.
        """
        return [
            token_ids if is_within_end_to_end_limit(frame_count) else None
            for token_ids, frame_count in zip(self.read_targets(utterances), frame_counts, strict=True)
        ]

    def join_targets(self, left: np.ndarray, silence_frame_count: int, right: np.ndarray) -> np.ndarray:
        """Return the concatenation of the token ids `left` and `right`. Silence has no token."""
        return np.concatenate([left, right])


class AcousticDataset:
    """A training set, split into shards so that only one shard needs to be in memory.

    Attributes:
        lang: Lexicon and phone or token inventory.
        feature_archive: Stored features of the unaugmented training data.
        targets: Source of alignments or token ids.
        augmented_archives: Stored features of each augmented copy of the data.
        provenance: External resources that a model trained on this data depends on.
        utterances: Usable utterances, in a deterministic shuffled order.
        frame_counts: Number of input frames of each entry of `utterances`.
        shards: Consecutive slices of `utterances`, each sorted by utterance id.
    """

    def __init__(
        self, directories: TrainingDirectories, feature_type: str, device_options: DeviceOptions
    ) -> None:
        self.lang = Lang.load(directories.lang)
        self.feature_archive = FeatureArchive(directories.data, feature_type)
        self.targets: TargetSource
        if directories.alignments:
            self.targets = AlignmentTargets(directories.alignments, self.lang, device_options)
        else:
            self.targets = TokenTargets(self.lang)
        self.augmented_archives: list[ArrayArchive] = []
        self.provenance = Provenance(pretrained=feature_type == PRETRAINED)
        if directories.augmented:
            self.augmented_archives, self.provenance = open_augmented_archives(
                directories.augmented, self.feature_archive
            )
        utterances = self.targets.select_utterances(directories.data, self.feature_archive)
        self.utterances = shuffle_by_hash(utterances)
        self.frame_counts = [self._get_frame_count(utterance) for utterance in self.utterances]
        self.shards = [
            sorted(self.utterances[indices.start : indices.stop], key=lambda utterance: utterance.id)
            for indices in split_by_size(self.frame_counts, get_shard_frame_count(feature_type))
        ]

    @property
    def hours(self) -> float:
        """Total duration of the training utterances, in hours."""
        return sum(self.frame_counts) / FRAMES_PER_HOUR

    def count_frames(self, utterances: Sequence[Utterance]) -> int:
        """Return the total number of input frames in `utterances`."""
        return sum(self._get_frame_count(utterance) for utterance in utterances)

    def read_shard(
        self, utterances: Sequence[Utterance], feature_pipeline: FeaturePipeline
    ) -> SupervisedFeatures:
        """Return the features of `utterances`, transformed by `feature_pipeline`, with their targets."""
        batches = batch_by_speaker(utterances, self._get_frame_count, _READ_BATCH_FRAMES)
        examples = (self._read_examples(batch, [self.feature_archive] * len(batch)) for batch in batches)
        return _transform_examples(examples, feature_pipeline)

    def sample_shard(
        self,
        utterances: Sequence[Utterance],
        feature_pipeline: FeaturePipeline,
        inserter: NonspeechInserter | None,
        seed: int,
    ) -> SupervisedFeatures:
        """Return one epoch's variant of `read_shard`, which `seed` determines.

        Each utterance is drawn uniformly from its original and its augmented copies, and `inserter` adds
        non-speech.
        """
        rng = np.random.default_rng(seed)
        archives = [self.feature_archive, *self.augmented_archives]

        def sample_batch(batch: list[Utterance]) -> list[TrainingExample]:
            archive_indices = rng.integers(len(archives), size=len(batch))
            examples = self._read_examples(batch, [archives[index] for index in archive_indices])
            return inserter.insert_nonspeech(examples, rng) if inserter else examples

        batches = batch_by_speaker(utterances, self._get_frame_count, _READ_BATCH_FRAMES)
        return _transform_examples(map(sample_batch, batches), feature_pipeline)

    def make_nonspeech_inserter(
        self, feature_pipeline: FeaturePipeline, fraction: float
    ) -> NonspeechInserter:
        """Synthesize non-speech for `feature_pipeline`, to add `fraction` times the speech's duration."""
        speech_s = self.hours * 3600
        if feature_pipeline.feature_type == PRETRAINED:  # its extractor is far slower
            duration_s = min(0.2 * speech_s, MAX_NONSPEECH_S / 4)
        else:
            duration_s = min(2.5 * speech_s, MAX_NONSPEECH_S)
        clips = extract_nonspeech_features(feature_pipeline.extractor, duration_s)
        return NonspeechInserter(clips, fraction, self.targets.join_targets)

    def read_dev_sample(self, dev_directory: Path, feature_pipeline: FeaturePipeline) -> SupervisedFeatures:
        """Return `feature_pipeline` features and targets for up to 200 utterances of `dev_directory`.

        Utterances with unreadable audio or without targets are omitted.
        """
        utterances = shuffle_by_hash(read_transcribed_data_dir(dev_directory))[:_MAX_DEV_UTTERANCES]
        cached_features = open_cached_features(
            dev_directory, feature_pipeline.feature_options, read_data_dir(dev_directory)
        )
        failures: dict[str, str] = {}
        raw_features = extract_features(
            feature_pipeline.extractor, utterances, failures, cached_features=cached_features
        )
        report_failures(failures, len(utterances), "read")
        utterances = [utterance for utterance in utterances if utterance.id in raw_features]
        speakers = [utterance.speaker for utterance in utterances]
        features = feature_pipeline(list(raw_features.values()), speakers)
        targets = self.targets.compute_targets(utterances, [len(matrix) for matrix in features])
        valid_features = []
        valid_targets = []
        for matrix, target in zip(features, targets, strict=True):
            if target is not None:
                valid_features.append(matrix)
                valid_targets.append(target)
        if not valid_targets:
            message = "no utterance has valid targets. Check that the transcripts match the audio."
            raise FileError(dev_directory, None, message)
        return SupervisedFeatures(Ragged.from_rows(valid_features), Ragged.from_rows(valid_targets))

    def _get_frame_count(self, utterance: Utterance) -> int:
        return self.feature_archive.lengths[utterance.id]

    def _read_examples(
        self, utterances: Sequence[Utterance], archives: Sequence[ArrayArchive]
    ) -> list[TrainingExample]:
        """Read each of `utterances` from its entry of `archives`, or from the original if that lacks it."""
        examples = []
        for utterance, archive, targets in zip(
            utterances, archives, self.targets.read_targets(utterances), strict=True
        ):
            if utterance.id not in archive:
                archive = self.feature_archive
            examples.append(TrainingExample(archive.read([utterance.id])[0], targets, utterance.speaker))
        return examples


def _transform_examples(
    batches: Iterable[Sequence[TrainingExample]], feature_pipeline: FeaturePipeline
) -> SupervisedFeatures:
    """Apply `feature_pipeline` to `batches`, each of which has all the examples of its speakers."""
    features = []
    targets = []
    for batch in batches:
        speakers = [example.speaker for example in batch]
        features += feature_pipeline([example.features for example in batch], speakers)
        targets += [example.targets for example in batch]
    return SupervisedFeatures(Ragged.from_rows(features), Ragged.from_rows(targets))


def open_augmented_archives(
    augmented_directory: Path, feature_archive: FeatureArchive
) -> tuple[list[ArrayArchive], Provenance]:
    """Return the archive of each copy in `augmented_directory`, and the provenance of its noises and RIRs.

    Raises:
        FileError: The copies differ from `feature_archive` in feature options, ids or frame counts.
    """
    header = load_header(augmented_directory / AUGMENTATION_HEADER)
    archives = [
        ArrayArchive(augmented_directory, f"version{copy_index}") for copy_index in range(header["copies"])
    ]
    has_same_options = parse_feature_options(**header["features"]) == feature_archive.feature_options
    has_same_lengths = archives[0].lengths.items() <= feature_archive.lengths.items()
    if not (has_same_options and has_same_lengths):
        message = (
            f"these augmented features do not match {feature_archive.directory}. "
            "Run 'hybrid augment' on that data directory."
        )
        raise FileError(augmented_directory, None, message)
    return archives, Provenance(sounds=tuple(header["sounds"]))
