"""Commands that train GMM-HMM systems: monophones, deltas, LDA+MLLT and SAT."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.batching import split_by_size
from hybrid.core.errors import report_failures
from hybrid.core.ragged import Ragged
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.corpus.split import shuffle_by_hash
from hybrid.corpus.utterance import Utterance
from hybrid.execution.step_cache import run_step
from hybrid.features.store import FRAMES_PER_HOUR, FeatureArchive
from hybrid.gmm import training_stages
from hybrid.gmm.options import GmmOptions, LdaOptions, MonophoneOptions, SatOptions, TriphoneOptions
from hybrid.gmm.training_stages import GmmSize, GmmSystem, GmmTrainingData
from hybrid.graph.hclg_graph import require_same_phones
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE
from hybrid.hmm.transition_model import STATES_PER_PHONE
from hybrid.lang.lang import Lang
from hybrid.model.asr_model import AsrModel
from hybrid.steps.align.align import AlignmentsArgument, load_gmm_model
from hybrid.training.alignment import get_gmm, read_aligned_utterances

LeafCountArgument = Annotated[int | None, "maximum number of tree leaves (tied states), or auto"]
GaussianCountArgument = Annotated[int | None, "total number of Gaussians, or auto"]


def train_mono(
    data_directory: Path,
    lang_directory: Path,
    output_directory: Path,
    *,
    options: MonophoneOptions = MonophoneOptions(),
) -> None:
    """Train a monophone GMM from a flat start, and write it to `output_directory`.

    Training uses the MFCCs of the shortest utterances in `data_directory`, up to `options.max_hours`.
    """
    feature_archive = FeatureArchive(data_directory, "mfcc")

    def write_outputs(staging_directory: Path) -> None:
        lang = Lang.load(lang_directory)
        utterances = [
            utterance
            for utterance in read_transcribed_data_dir(data_directory)
            if utterance.id in feature_archive
        ]
        utterances.sort(key=lambda utterance: feature_archive.lengths[utterance.id])
        utterances = _select_first_hours(utterances, feature_archive, options.max_hours)
        utterances = _remove_short_utterances(utterances, feature_archive, lang)
        training_data = _load_training_data(utterances, feature_archive, lang)
        _save_system(training_stages.train_monophones(training_data, options), options, staging_directory)

    inputs = {"data": data_directory, "features": feature_archive.directory, "lang": lang_directory}
    run_step("train_mono", output_directory, write_outputs, inputs, {"options": options})


def train_deltas(
    leaf_count: LeafCountArgument,
    gaussian_count: GaussianCountArgument,
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: AlignmentsArgument,
    output_directory: Path,
    *,
    options: TriphoneOptions = TriphoneOptions(),
) -> None:
    """Train a triphone GMM on MFCCs with deltas, and write it to `output_directory`.

    The decision tree has at most `leaf_count` leaves, and the GMM about `gaussian_count` Gaussians. None
    derives a size from the amount of data. Training starts from the alignments in `alignment_directory`.
    """
    _train_triphones(
        "train_deltas",
        training_stages.train_deltas,
        GmmSize(leaf_count, gaussian_count),
        data_directory,
        lang_directory,
        alignment_directory,
        output_directory,
        options,
    )


def train_lda_mllt(
    leaf_count: LeafCountArgument,
    gaussian_count: GaussianCountArgument,
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: AlignmentsArgument,
    output_directory: Path,
    *,
    options: LdaOptions = LdaOptions(),
) -> None:
    """Train a triphone GMM on LDA+MLLT features, and write it to `output_directory`.

    The decision tree has at most `leaf_count` leaves, and the GMM about `gaussian_count` Gaussians. None
    derives a size from the amount of data. Training starts from the alignments in `alignment_directory`.
    """
    _train_triphones(
        "train_lda_mllt",
        training_stages.train_lda_mllt,
        GmmSize(leaf_count, gaussian_count),
        data_directory,
        lang_directory,
        alignment_directory,
        output_directory,
        options,
    )


def train_sat(
    leaf_count: LeafCountArgument,
    gaussian_count: GaussianCountArgument,
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: AlignmentsArgument,
    output_directory: Path,
    *,
    options: SatOptions = SatOptions(),
) -> None:
    """Train a triphone GMM with speaker adaptive training (fMLLR), and write it to `output_directory`.

    The decision tree has at most `leaf_count` leaves, and the GMM about `gaussian_count` Gaussians. None
    derives a size from the amount of data. Training starts from the alignments in `alignment_directory`.
    """
    _train_triphones(
        "train_sat",
        training_stages.train_sat,
        GmmSize(leaf_count, gaussian_count),
        data_directory,
        lang_directory,
        alignment_directory,
        output_directory,
        options,
    )


def _train_triphones[Options: TriphoneOptions](
    step_name: str,
    train_system: Callable[[GmmTrainingData, GmmSystem, Ragged, GmmSize, Options], GmmSystem],
    gmm_size: GmmSize,
    data_directory: Path,
    lang_directory: Path,
    alignment_directory: Path,
    output_directory: Path,
    options: Options,
) -> None:
    """Run `train_system` as a cached step, on a random subset of about `options.max_hours` at most."""
    feature_archive = FeatureArchive(data_directory, "mfcc")

    def write_outputs(staging_directory: Path) -> None:
        lang = Lang.load(lang_directory)
        previous_model = load_gmm_model(alignment_directory, feature_archive)
        alignment_archive = ArrayArchive(alignment_directory, ALIGNMENT_ARCHIVE)
        require_same_phones(previous_model.transition_model, lang)
        utterances = read_aligned_utterances(data_directory, feature_archive, alignment_archive)
        utterances = _select_first_hours(shuffle_by_hash(utterances), feature_archive, options.max_hours)
        training_data = _load_training_data(utterances, feature_archive, lang)
        alignments = Ragged.from_rows(alignment_archive.read(utterance.id for utterance in utterances))
        system = train_system(training_data, _to_gmm_system(previous_model), alignments, gmm_size, options)
        _save_system(system, options, staging_directory)

    inputs = {
        "data": data_directory,
        "features": feature_archive.directory,
        "lang": lang_directory,
        "alignments": alignment_directory,
    }
    settings = {"leaves": gmm_size.leaf_count, "gaussians": gmm_size.gaussian_count, "options": options}
    run_step(step_name, output_directory, write_outputs, inputs, settings)


def _save_system(system: GmmSystem, options: GmmOptions, directory: Path) -> None:
    """Add the non-speech model to the trained `system`, and write it to `directory`."""
    _to_asr_model(training_stages.add_nonspeech_model(system, options.nonspeech_gaussians)).save(directory)


def _to_gmm_system(model: AsrModel) -> GmmSystem:
    """Return the speaker-independent GMM system of `model`, which for a SAT model is its first pass."""
    model = model.first_pass or model
    return GmmSystem(model.front_end, model.transition_model, get_gmm(model))


def _to_asr_model(system: GmmSystem) -> AsrModel:
    first_pass = _to_asr_model(system.first_pass) if system.first_pass else None
    return AsrModel(system.feature_pipeline, system.transition_model, system.gmm, first_pass)


def _select_first_hours(
    utterances: Sequence[Utterance], feature_archive: FeatureArchive, hours: float
) -> list[Utterance]:
    """Return the shortest prefix of `utterances` that reaches `hours`, sorted by id for sequential reads."""
    frame_counts = (feature_archive.lengths[utterance.id] for utterance in utterances)
    utterance_count = split_by_size(frame_counts, hours * FRAMES_PER_HOUR)[0].stop
    return sorted(utterances[:utterance_count], key=lambda utterance: utterance.id)


def _remove_short_utterances(
    utterances: Sequence[Utterance], feature_archive: FeatureArchive, lang: Lang
) -> list[Utterance]:
    """Return `utterances` without those that have fewer frames than HMM states, and report those."""
    failures = {}
    for utterance in utterances:
        phones = training_stages.get_shortest_phone_sequence(lang.words_to_ids(utterance.words or ()), lang)
        min_frame_count = STATES_PER_PHONE * len(phones)
        frame_count = feature_archive.lengths[utterance.id]
        if frame_count < min_frame_count:
            failures[utterance.id] = (
                f"it has {frame_count} frames, but its transcript needs at least {min_frame_count}. "
                "Check that the transcript matches the audio."
            )
    report_failures(failures, len(utterances), "train on")
    return [utterance for utterance in utterances if utterance.id not in failures]


def _load_training_data(
    utterances: Sequence[Utterance], feature_archive: FeatureArchive, lang: Lang
) -> GmmTrainingData:
    features = feature_archive.read(utterance.id for utterance in utterances)
    speakers = [utterance.speaker for utterance in utterances]
    word_ids = [lang.words_to_ids(utterance.words or ()) for utterance in utterances]
    return GmmTrainingData(feature_archive.feature_options, features, speakers, word_ids, lang)
