"""The source model and speech data shared by fine-tuning, compression and denoiser training.

Importing this module does not import torch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hybrid.core.array_archive import ArrayArchive, split_into_shards, write_archive
from hybrid.core.batching import split_by_size
from hybrid.core.errors import report_failures
from hybrid.corpus.utterance import Utterance, batch_by_speaker
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.progress import track_progress
from hybrid.features.augmentation.nonspeech import MAX_NONSPEECH_S, extract_nonspeech_features
from hybrid.features.extractor import FRAME_SHIFT_S
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.store import FRAMES_PER_HOUR, extract_features, open_cached_features
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY
from hybrid.lang.lang import Lang
from hybrid.model.asr_model import AsrModel
from hybrid.model.model_directory import get_torch_acoustic_model
from hybrid.training.dataset import get_shard_frame_count

if TYPE_CHECKING:
    from hybrid.nnet.acoustic_model import TorchAcousticModel
    from hybrid.nnet.train.trainer import TrainerPaths

_BATCH_UTTERANCES = 200


class FineTuningDirectories(NamedTuple):
    """Paths of the source model, the speech dataset and the output model."""

    model: Path
    data: Path
    output: Path


@dataclass(frozen=True)
class FineTuningContext:
    """A source model and speech data, from which a new model is derived. Both are loaded on first use.

    Attributes:
        directories: Paths of the source model, the dataset and the output.
        utterances: Speech to train on, with or without transcripts.
        device: Device on which the source model is loaded.
        staging_directory: Holds checkpoints, which persist when the step is interrupted.
        scratch_directory: Holds temporary archives, which are deleted when the step ends.
        feature_pipeline: Computes `input_features`. None selects the source model's pipeline.
        nonspeech_fraction: Duration of the synthetic non-speech clips that the input features also hold,
            relative to the speech. They have no utterances, so only distillation can label them.
    """

    directories: FineTuningDirectories
    utterances: Sequence[Utterance]
    device: DeviceOptions
    staging_directory: Path
    scratch_directory: Path
    feature_pipeline: FeaturePipeline | None = None
    nonspeech_fraction: float = 0.0

    @cached_property
    def model(self) -> AsrModel:
        """The source model."""
        return AsrModel.load(self.directories.model, self.device)

    @cached_property
    def acoustic_model(self) -> TorchAcousticModel:
        """The acoustic model of the source model. Raises `FileError` for a GMM or an ONNX model."""
        return get_torch_acoustic_model(self.model, self.directories.model)

    @cached_property
    def lang(self) -> Lang:
        """The lang of the source model's decoding graph."""
        return Lang.load(self.directories.model / GRAPH_DIRECTORY)

    @cached_property
    def input_features(self) -> ArrayArchive:
        """The network's input features, of shape (time, dim), for each utterance with readable audio."""
        return self.compute_input_features(self.feature_pipeline or self.model.front_end, "inputs")

    @property
    def hours(self) -> float:
        """Total duration of `input_features`, in hours."""
        return sum(self.input_features.lengths.values()) / FRAMES_PER_HOUR

    @cached_property
    def utterance_ids(self) -> list[str]:
        """The ids in `input_features`, shuffled with a fixed seed."""
        return np.random.default_rng(0).permutation(sorted(self.input_features.lengths)).tolist()

    def split_into_shards(self, utterance_ids: Sequence[str], size_fraction: float = 1.0) -> list[list[str]]:
        """Split `utterance_ids` into consecutive shards of `size_fraction` times the default shard size."""
        shard_frame_count = size_fraction * get_shard_frame_count(self.model.front_end.feature_type)
        frame_counts = (self.input_features.lengths[utterance_id] for utterance_id in utterance_ids)
        return [
            list(utterance_ids[indices.start : indices.stop])
            for indices in split_by_size(frame_counts, shard_frame_count)
        ]

    def count_frames(self, utterance_ids: Sequence[str]) -> int:
        """Return the total number of input frames of `utterance_ids`."""
        return sum(self.input_features.lengths[utterance_id] for utterance_id in utterance_ids)

    def make_trainer_paths(self, run_name: str = "") -> TrainerPaths:
        """Return the checkpoint and TensorBoard paths of the training run `run_name` within this step."""
        from hybrid.nnet.train.trainer import TrainerPaths

        checkpoint_path = self.staging_directory / f".checkpoint{run_name}"
        return TrainerPaths(checkpoint_path, self.directories.output / "log/tensorboard" / run_name)

    def compute_input_features(self, feature_pipeline: FeaturePipeline, archive_name: str) -> ArrayArchive:
        """Apply `feature_pipeline` to all utterances, and return the scratch archive `archive_name`.

        Utterances with unreadable audio are reported and omitted.
        """
        failures: dict[str, str] = {}
        cached_features = open_cached_features(
            self.directories.data, feature_pipeline.feature_options, self.utterances
        )

        def iterate_features() -> Iterator[tuple[str, np.ndarray]]:
            batches = batch_by_speaker(self.utterances, lambda _: 1, _BATCH_UTTERANCES)
            frame_count = 0
            for batch in track_progress(batches, "features"):
                raw_features = extract_features(
                    feature_pipeline.extractor, batch, failures, cached_features=cached_features
                )
                speakers = [utterance.speaker for utterance in batch if utterance.id in raw_features]
                features = feature_pipeline(list(raw_features.values()), speakers)
                frame_count += sum(map(len, features))
                yield from zip(raw_features.keys(), features, strict=True)
            duration_s = min(self.nonspeech_fraction * frame_count * FRAME_SHIFT_S, MAX_NONSPEECH_S)
            clips = extract_nonspeech_features(feature_pipeline.extractor, duration_s)
            clip_ids = [f"non-speech {index}" for index in range(len(clips))]
            yield from zip(clip_ids, feature_pipeline(clips, clip_ids), strict=True)

        archive = self.store_arrays(archive_name, iterate_features())
        report_failures(failures, len(self.utterances), "read")
        return archive

    def store_arrays(self, archive_name: str, arrays: Iterator[tuple[str, np.ndarray]]) -> ArrayArchive:
        """Write the (utterance id, array) pairs `arrays` to the scratch archive `archive_name`; return it."""
        write_archive(self.scratch_directory, archive_name, split_into_shards(arrays))
        return ArrayArchive(self.scratch_directory, archive_name)
