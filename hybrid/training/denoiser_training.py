"""Training a denoising autoencoder on pairs of noisy and clean features. This module imports torch."""

import functools
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from hybrid.core.ragged import Ragged
from hybrid.corpus.audio import read_samples
from hybrid.corpus.utterance import Utterance
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.torch_device import TorchDevice
from hybrid.features.augmentation.waveform import (
    AugmentationOptions,
    NoiseOptions,
    WaveformAugmenter,
    make_seeded_rng,
)
from hybrid.features.pipeline import FeaturePipeline
from hybrid.model.asr_model import AsrModel
from hybrid.model.provenance import record_augmentation_sources
from hybrid.nnet.models.denoising_autoencoder import BATCH_FRAMES, DenoisingNetwork
from hybrid.nnet.options import DenoiserOptions, TrainingOptions
from hybrid.nnet.train.distributed import DeferredLoss
from hybrid.nnet.train.trainer import DataShard, Trainer
from hybrid.training.fine_tuning_context import FineTuningContext

_LEARNING_RATE = 0.001
_SHARD_FRACTION = 0.5  # A shard holds both noisy and clean features.


def train_denoiser(
    context: FineTuningContext,
    noise_paths: list[Path],
    rir_paths: list[Path],
    noise_options: NoiseOptions,
    denoiser_options: DenoiserOptions,
) -> AsrModel:
    """Train a denoising autoencoder, and return the model of `context` with it in its feature pipeline.

    Noise and reverberation are sampled again in each epoch.

    Args:
        context: Source model and clean speech.
        noise_paths: Audio files of additive noise.
        rir_paths: Audio files of room impulse responses.
        noise_options: SNR range and augmentation probabilities.
        denoiser_options: Architecture and number of epochs.
    """
    base_pipeline = FeaturePipeline(context.model.front_end.feature_options, context.model.front_end.cmvn)
    context = replace(context, feature_pipeline=base_pipeline)
    clean_features = context.input_features
    sample_rate = base_pipeline.extractor.rate_hz
    utterances_by_id = {
        utterance.id: utterance for utterance in context.utterances if utterance.id in clean_features
    }
    # Speed and volume stay unchanged, so that each noisy frame corresponds to its clean target.
    augmentation_options = AugmentationOptions(**asdict(noise_options), speed=0, volume_db=0)
    augmenter = WaveformAugmenter(
        noise_paths, rir_paths, list(utterances_by_id.values()), sample_rate, augmentation_options
    )
    torch_device = TorchDevice.from_options(context.device)
    network = DenoisingNetwork(base_pipeline.dim, denoiser_options)

    def extract_noisy_features(epoch: int, utterance: Utterance) -> np.ndarray:
        samples = augmenter(read_samples(utterance, sample_rate), make_seeded_rng(epoch, utterance.id))
        return base_pipeline.extractor(samples)

    def iterate_batches(utterance_ids: list[str], epoch: int) -> Iterator[DeferredLoss]:
        utterances = [utterances_by_id[utterance_id] for utterance_id in utterance_ids]
        speakers = [utterance.speaker for utterance in utterances]
        noisy_features = base_pipeline(
            list(map_in_threads(functools.partial(extract_noisy_features, epoch), utterances)), speakers
        )
        inputs = Ragged.from_rows(noisy_features)
        targets = np.concatenate(clean_features.read(utterance_ids))
        return network.iterate_batches(inputs, targets, torch_device.device)

    train_shards = [
        DataShard(context.count_frames(shard), BATCH_FRAMES, functools.partial(iterate_batches, shard))
        for shard in context.split_into_shards(context.utterance_ids, _SHARD_FRACTION)
    ]
    epoch_count = denoiser_options.epochs or round(min(max(10 / context.hours**0.7, 1), 30))
    training_options = TrainingOptions(
        epochs=epoch_count, muon=False, learning_rate=_LEARNING_RATE, weight_decay=0.01, average=1
    )
    Trainer(network, training_options, torch_device).train(train_shards, None, context.make_trainer_paths())
    provenance = context.model.provenance.merge(record_augmentation_sources(noise_paths + rir_paths))
    return replace(context.model.with_front_end(denoiser=network.to_denoiser()), provenance=provenance)
