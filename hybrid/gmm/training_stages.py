"""The GMM training stages: monophones, deltas, LDA+MLLT and SAT. Each starts from the previous alignments."""

import logging
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hybrid.core.batching import split_by_size
from hybrid.core.ragged import Ragged
from hybrid.features.augmentation.nonspeech import extract_nonspeech_features
from hybrid.features.cmvn import Cmvn
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.registry import FeatureOptions
from hybrid.features.transforms import make_delta_projection
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.fmllr_adaptation import FmllrAdapter, alignment_to_posteriors, make_speech_pdf_mask
from hybrid.gmm.nonspeech_model import add_nonspeech_gaussians
from hybrid.gmm.options import (
    GmmOptions,
    LdaOptions,
    MonophoneOptions,
    SatOptions,
    TriphoneOptions,
    compute_default_gaussian_count,
    compute_default_leaf_count,
    compute_default_monophone_gaussian_count,
)
from hybrid.gmm.transforms import estimate_lda, estimate_mllt
from hybrid.gmm.viterbi_trainer import ViterbiTrainer
from hybrid.hmm.alignment import align_equal, convert_alignment
from hybrid.hmm.build_tree import accumulate_tree_stats, build_tree, cluster_phones
from hybrid.hmm.transition_model import STATES_PER_PHONE, TransitionModel
from hybrid.hmm.tree import DecisionTree
from hybrid.lang.lang import Lang
from hybrid.lang.phones import OPTIONAL_SILENCE

_LDA_SHARD_FRAMES = 20_000
_MAX_MLLT_FRAMES = 150_000
_FIRST_PASS_ITERATIONS = 4
_NONSPEECH_DURATION_S = 300
_NONSPEECH_FRAME_STRIDE = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class GmmSystem:
    """The result of a training stage.

    `first_pass` is a SAT system's speaker-independent model (Kaldi's `final.alimdl`). If it is set, `gmm`
    expects fMLLR features.
    """

    feature_pipeline: FeaturePipeline
    transition_model: TransitionModel
    gmm: AmDiagGmm
    first_pass: GmmSystem | None = None


class GmmSize(NamedTuple):
    """The target numbers of tree leaves and Gaussians. None selects a default for the amount of data."""

    leaf_count: int | None
    gaussian_count: int | None


@dataclass(frozen=True)
class GmmTrainingData:
    """Transcribed utterances in memory.

    Attributes:
        feature_options: The options that `features` were extracted with.
        features: The extractor's (time, dim) output for each utterance, before CMVN.
        speakers: The speaker id of each utterance.
        transcripts: The word ids of each utterance.
        lang: The lexicon that the word ids refer to.
    """

    feature_options: FeatureOptions
    features: list[np.ndarray]
    speakers: list[str]
    transcripts: list[np.ndarray]
    lang: Lang

    def transform_features(self, pipeline: FeaturePipeline) -> Ragged:
        """Return the output of `pipeline`, with one (time, dim) row per utterance."""
        return Ragged.from_rows(pipeline(self.features, self.speakers))

    def estimate_delta_pipeline(self, options: GmmOptions) -> FeaturePipeline:
        """Return a pipeline of CMVN with scope `options.cmvn` and deltas, scaled to unit variance."""
        cmvn = Cmvn.estimate(options.cmvn, self.features)
        splice_context, projection = make_delta_projection(self.features[0].shape[1])
        pipeline = FeaturePipeline(self.feature_options, cmvn, splice_context, projection)
        subset = slice(None, None, max(1, len(self.features) // 100))
        stddevs = np.concatenate(pipeline(self.features[subset], self.speakers[subset])).std(axis=0)
        return replace(pipeline, projection=projection / np.maximum(stddevs, 1e-3)[:, None])


def get_shortest_phone_sequence(word_ids: np.ndarray, lang: Lang) -> np.ndarray:
    """Return the phone ids of the shortest pronunciations of `word_ids`, or silence if there are no words."""
    pronunciations = [
        min((lang.pronunciations[index] for index in lang.variants[word_id]), key=len) for word_id in word_ids
    ]
    return np.concatenate(pronunciations) if pronunciations else np.array([OPTIONAL_SILENCE])


def train_monophones(data: GmmTrainingData, options: MonophoneOptions) -> GmmSystem:
    """Train a monophone system on delta features from a flat start.

    Each utterance of `data` needs one frame per HMM state of its `get_shortest_phone_sequence`.
    """
    pipeline = data.estimate_delta_pipeline(options)
    features = data.transform_features(pipeline)
    tree = DecisionTree.from_monophones(data.lang.phones.root_indices, STATES_PER_PHONE)
    transition_model = TransitionModel.from_tree(data.lang.phones.names, tree)
    alignments = []
    for word_ids, frame_count in zip(data.transcripts, features.lengths, strict=True):
        phones = get_shortest_phone_sequence(word_ids, data.lang)
        if len(word_ids) and (len(phones) + 2) * STATES_PER_PHONE <= frame_count:
            phones = np.concatenate([[OPTIONAL_SILENCE], phones, [OPTIONAL_SILENCE]])
        alignments.append(align_equal(transition_model, phones, frame_count))
    trainer = ViterbiTrainer(transition_model, features, Ragged.from_rows(alignments), options)
    gaussian_count = options.gaussians or compute_default_monophone_gaussian_count(len(features.values))
    trainer.train(data.transcripts, data.lang, gaussian_count)
    return GmmSystem(pipeline, trainer.transition_model, trainer.gmm)


def train_deltas(
    data: GmmTrainingData,
    previous_system: GmmSystem,
    alignments: Ragged,
    size: GmmSize,
    options: TriphoneOptions,
) -> GmmSystem:
    """Train a triphone system on delta features, from the `alignments` of `data` by `previous_system`."""
    pipeline = data.estimate_delta_pipeline(options)
    features = data.transform_features(pipeline)
    trainer, gaussian_count = _init_tied_state_trainer(
        features, data.lang, previous_system.transition_model, alignments, size, options
    )
    trainer.train(data.transcripts, data.lang, gaussian_count)
    return GmmSystem(pipeline, trainer.transition_model, trainer.gmm)


def train_lda_mllt(
    data: GmmTrainingData, previous_system: GmmSystem, alignments: Ragged, size: GmmSize, options: LdaOptions
) -> GmmSystem:
    """Train a triphone system on LDA+MLLT features, from the `alignments` of `data` by `previous_system`."""
    cmvn = Cmvn.estimate(options.cmvn, data.features)
    splicing_pipeline = FeaturePipeline(data.feature_options, cmvn, options.context)
    projection = _estimate_lda_projection(
        data, splicing_pipeline, previous_system.transition_model, alignments, options.dim
    )
    features = data.transform_features(replace(splicing_pipeline, projection=projection))
    trainer, gaussian_count = _init_tied_state_trainer(
        features, data.lang, previous_system.transition_model, alignments, size, options
    )

    def update_mllt() -> None:
        nonlocal projection
        pdfs = trainer.pdf_alignments.values
        speech_rows = np.flatnonzero(make_speech_pdf_mask(trainer.transition_model)[pdfs])
        sampled_rows = speech_rows[:: 1 + len(pdfs) // _MAX_MLLT_FRAMES]
        mllt = estimate_mllt(trainer.gmm, features.values[sampled_rows], pdfs[sampled_rows])
        projection = mllt @ projection
        features.values[:] = features.values @ mllt.T
        trainer.gmm = replace(trainer.gmm, means=trainer.gmm.means @ mllt.T)

    trainer.train(data.transcripts, data.lang, gaussian_count, update_mllt)
    return GmmSystem(replace(splicing_pipeline, projection=projection), trainer.transition_model, trainer.gmm)


def train_sat(
    data: GmmTrainingData, previous_system: GmmSystem, alignments: Ragged, size: GmmSize, options: SatOptions
) -> GmmSystem:
    """Train a speaker-adaptive system on fMLLR features, from the `alignments` by `previous_system`.

    Its `first_pass` model is the final GMM re-estimated on the unadapted features of `previous_system`.
    """
    previous_pipeline = previous_system.feature_pipeline
    previous_model = previous_system.transition_model
    pipeline = replace(previous_pipeline, cmvn=replace(previous_pipeline.cmvn, scope=options.cmvn))
    adapter = FmllrAdapter(data.transform_features(pipeline), data.speakers)
    adapter.update_transforms(
        previous_system.gmm,
        previous_model,
        [alignment_to_posteriors(previous_model.transition_id_to_pdf[alignment]) for alignment in alignments],
    )
    trainer, gaussian_count = _init_tied_state_trainer(
        adapter.features, data.lang, previous_model, alignments, size, options
    )

    def update_fmllr() -> None:
        posteriors = [alignment_to_posteriors(pdfs) for pdfs in trainer.pdf_alignments]
        adapter.update_transforms(trainer.gmm, trainer.transition_model, posteriors)

    trainer.train(data.transcripts, data.lang, gaussian_count, update_fmllr)
    adapted_gmm = trainer.gmm

    trainer.features = data.transform_features(previous_pipeline)
    for _ in range(_FIRST_PASS_ITERATIONS):
        trainer.reestimate_gmm()
    first_pass = GmmSystem(previous_pipeline, trainer.transition_model, trainer.gmm)
    return GmmSystem(pipeline, trainer.transition_model, adapted_gmm, first_pass)


def add_nonspeech_model(system: GmmSystem, gaussian_count: int) -> GmmSystem:
    """Return `system` with `gaussian_count` Gaussians for synthetic noise and tones in its silence phone.

    They are added only to the middle HMM state's pdfs, because its self-loop models any duration and each
    copy increases the scoring time.
    """
    if not gaussian_count:
        return system
    clips = extract_nonspeech_features(system.feature_pipeline.extractor, _NONSPEECH_DURATION_S)
    speakers = [str(index) for index in range(len(clips))]
    transition_model = system.transition_model
    is_silence = transition_model.transition_id_to_phone == OPTIONAL_SILENCE
    is_middle_state = transition_model.transition_id_to_hmm_state == STATES_PER_PHONE // 2
    silence_pdfs = np.unique(transition_model.transition_id_to_pdf[is_silence & is_middle_state])

    def extend_gmm(pass_system: GmmSystem) -> GmmSystem:
        frames = np.concatenate(pass_system.feature_pipeline(clips, speakers))[::_NONSPEECH_FRAME_STRIDE]
        gmm = add_nonspeech_gaussians(pass_system.gmm, silence_pdfs, frames, gaussian_count)
        return replace(pass_system, gmm=gmm)

    first_pass = extend_gmm(system.first_pass) if system.first_pass else None
    return replace(extend_gmm(system), first_pass=first_pass)


def _estimate_lda_projection(
    data: GmmTrainingData,
    splicing_pipeline: FeaturePipeline,
    transition_model: TransitionModel,
    alignments: Ragged,
    output_dim: int,
) -> np.ndarray:
    """Estimate LDA on the spliced speech frames, with their aligned pdfs as the classes."""
    is_speech_pdf = make_speech_pdf_mask(transition_model)

    def make_labeled_frames(shard: range) -> tuple[np.ndarray, np.ndarray]:
        utterances = slice(shard.start, shard.stop)
        frames = np.concatenate(splicing_pipeline(data.features[utterances], data.speakers[utterances]))
        transition_ids = alignments.values[alignments.offsets[shard.start] : alignments.offsets[shard.stop]]
        pdfs = transition_model.transition_id_to_pdf[transition_ids]
        is_speech = is_speech_pdf[pdfs]
        return frames[is_speech], pdfs[is_speech]

    shards = split_by_size(alignments.lengths.tolist(), _LDA_SHARD_FRAMES)
    return estimate_lda(map(make_labeled_frames, shards), transition_model.tree.pdf_count, output_dim)


def _init_tied_state_trainer(
    features: Ragged,
    lang: Lang,
    previous_model: TransitionModel,
    alignments: Ragged,
    size: GmmSize,
    options: TriphoneOptions,
) -> tuple[ViterbiTrainer, int]:
    """Build a tree from the `alignments` of `previous_model`; return a trainer and its Gaussian target."""
    frame_count = len(features.values)
    phones = lang.phones
    stats = accumulate_tree_stats(previous_model, alignments, features.values)
    questions = cluster_phones(stats, phones.root_indices, phones.positions)
    questions = np.vstack([questions, phones.tone_questions])
    tree = build_tree(
        DecisionTree.from_monophones(phones.root_indices, previous_model.states_per_phone),
        stats,
        questions,
        max_leaf_count=size.leaf_count or compute_default_leaf_count(frame_count),
        min_frames=options.min_leaf_frames,
        min_gain=options.min_split_gain,
    )
    log.info(
        "the tree has %d leaves, from %d frames and %d questions", tree.pdf_count, frame_count, len(questions)
    )
    transition_model = TransitionModel.from_tree(phones.names, tree)
    alignments = convert_alignment(alignments, previous_model, transition_model)
    transition_model = transition_model.with_estimated_transitions(alignments.values)
    trainer = ViterbiTrainer(transition_model, features, alignments, options)
    return trainer, size.gaussian_count or compute_default_gaussian_count(frame_count)
