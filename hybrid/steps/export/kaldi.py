"""Commands that exchange models, graphs, features, alignments and lattices with Kaldi."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import kaldi_native_io
import numpy as np

from hybrid.core.array_archive import split_into_shards, write_archive
from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import FileError, HybridError, report_failures
from hybrid.core.options import format_option_value
from hybrid.core.output_guard import guard_output
from hybrid.core.text_io import write_lines
from hybrid.corpus.audio import AudioError, infer_sample_rate, read_samples
from hybrid.corpus.datadir import read_data_dir
from hybrid.corpus.utterance import batch_by_speaker
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.execution.step_cache import run_step
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions, SpectralExtractor
from hybrid.features.pipeline import FeaturePipeline
from hybrid.features.registry import get_feature_type
from hybrid.features.store import FRAMES_PER_HOUR, FeatureArchive, save_feature_header
from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.graph.decoding_graph import graph_to_csr_fst
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY, load_decoding_graph
from hybrid.graph.openfst_io import write_fst
from hybrid.hmm.alignment_archive import ALIGNMENT_ARCHIVE, load_alignments
from hybrid.kaldi.convert_alignment import convert_kaldi_alignment
from hybrid.kaldi.dict_directory import write_dict_directory
from hybrid.kaldi.feature_config import FeatureConfigFlag, apply_feature_config
from hybrid.kaldi.feature_matching import ImportedUtterance, compute_mismatch, infer_feature_options
from hybrid.kaldi.lattice_writer import serialize_lattice
from hybrid.kaldi.model_writer import format_model, format_topology, format_tree, format_word_boundaries
from hybrid.kaldi.phone_map import read_phone_map
from hybrid.kaldi.table_io import ArchiveWriter, list_output_files, open_table_writer, read_table
from hybrid.kaldi.transition_model_reader import read_transition_model
from hybrid.lang.phones import PhoneSet
from hybrid.lang.symbol_table import read_symbols, write_symbols
from hybrid.model.asr_model import AsrModel, require_three_state_topology

WspecifierArgument = Annotated[str, "a Kaldi wspecifier, such as ark:FILE"]
RspecifierArgument = Annotated[str, "a Kaldi rspecifier, such as scp:FILE"]

_INFERENCE_UTTERANCES = 5
_CHECK_INTERVAL = 20  # in utterances
_MAX_UTTERANCE_MISMATCH = 4.0  # in tolerances; one short utterance gives a noisy estimate
_MISMATCH_REMEDY = (
    "Pass Kaldi's config with --mfcc-config or --fbank-config, and features without CMVN, deltas or pitch."
)

log = logging.getLogger(__name__)


def export_kaldi(
    model_directory: Path,
    output_directory: Path,
    *,
    graph: Annotated[Path | None, "the graph directory to export; by default MODEL/graph"] = None,
) -> None:
    """Write a model, its tree, HCLG, symbol tables and dict directory in Kaldi's formats.

    For a network, `final.mdl` has only the transition model. `graph` overrides the graph directory in
    `model_directory`.
    """
    graph_directory = graph or model_directory / GRAPH_DIRECTORY

    def write_outputs(staging_directory: Path) -> None:
        model = AsrModel.load(model_directory)
        transition_model = model.transition_model
        if transition_model.topology == "ctc":
            message = "Kaldi's model format does not support the CTC topology. Use 'hybrid export k2'."
            raise FileError(model_directory, None, message)
        decoding_graph, lang = load_decoding_graph(graph_directory, transition_model)

        def write_model(file_name: str, source_model: AsrModel) -> None:
            acoustic_model = source_model.acoustic_model
            gmm = acoustic_model if isinstance(acoustic_model, AmDiagGmm) else None
            write_lines(staging_directory / file_name, format_model(transition_model, gmm))

        write_model("final.mdl", model)
        if model.first_pass:
            write_model("final.alimdl", model.first_pass)
        write_lines(staging_directory / "tree", format_tree(transition_model))
        write_lines(staging_directory / "topo", format_topology(transition_model))
        write_lines(staging_directory / "word_boundary.int", format_word_boundaries(lang.phones))
        write_symbols(staging_directory / "words.txt", [*lang.words, "#0", "<s>", "</s>"])
        write_symbols(staging_directory / "phones.txt", [*lang.phones.symbols, "#0"])
        write_fst(staging_directory / "HCLG.fst", graph_to_csr_fst(decoding_graph))
        write_dict_directory(staging_directory / "dict", lang)

    inputs = {"model": model_directory, "graph": graph_directory if graph_directory.exists() else None}
    run_step("export_kaldi", output_directory, write_outputs, inputs)


def export_features(
    data_directory: Path,
    feature_type: Annotated[str, "mfcc or fbank"],
    table: WspecifierArgument,
    *,
    model: Annotated[Path | None, "apply this model's feature pipeline, except fMLLR"] = None,
) -> None:
    """Write the stored `feature_type` features of `data_directory` to the wspecifier `table`.

    With the model directory `model`, the features first pass through its feature pipeline, except fMLLR.
    """
    feature_archive = FeatureArchive(data_directory, feature_type)
    feature_pipeline = FeaturePipeline.load(model) if model else None
    if feature_pipeline:
        feature_archive.require_options(feature_pipeline.feature_options)
    utterances = [utterance for utterance in read_data_dir(data_directory) if utterance.id in feature_archive]
    batches = batch_by_speaker(
        utterances, lambda utterance: feature_archive.lengths[utterance.id], FRAMES_PER_HOUR
    )
    with (
        _guard_table(table, "hybrid export features"),
        open_table_writer(table, kaldi_native_io.FloatMatrixWriter) as write_entry,
    ):
        for batch in batches:
            features = feature_archive.read(utterance.id for utterance in batch)
            if feature_pipeline:
                features = feature_pipeline(features, [utterance.speaker for utterance in batch])
            for utterance, matrix in zip(batch, features, strict=True):
                write_entry(utterance.id, matrix)


def export_alignments(alignment_directory: Path, table: WspecifierArgument) -> None:
    """Write the transition ids in `alignment_directory` to the wspecifier `table`, sorted by utterance id."""
    alignments = load_alignments(alignment_directory)
    with (
        _guard_table(table, "hybrid export alignments"),
        open_table_writer(table, kaldi_native_io.Int32VectorWriter) as write_entry,
    ):
        for utterance_id in sorted(alignments):
            write_entry(utterance_id, alignments[utterance_id].transition_ids)


def export_lattices(decode_directory: Path, table: WspecifierArgument) -> None:
    """Write the lattices in `decode_directory` to the wspecifier `table`, sorted by utterance id."""
    lattices = DecodeDirectory(decode_directory).lattices
    with _guard_table(table, "hybrid export lattices"), ExitStack() as exit_stack:
        writer = ArchiveWriter(table, exit_stack)
        for utterance_id in sorted(lattices.utterance_ids):
            writer.write(utterance_id, serialize_lattice(lattices[utterance_id], writer.is_text))


def import_mfcc(
    table: RspecifierArgument,
    data_directory: Path,
    *,
    mfcc_config: FeatureConfigFlag = None,
    options: MfccOptions = MfccOptions(),
) -> None:
    """Store the MFCCs in the rspecifier `table` in `data_directory`, checked against the audio."""
    _import_features(table, data_directory, apply_feature_config(options, mfcc_config))


def import_fbank(
    table: RspecifierArgument,
    data_directory: Path,
    *,
    fbank_config: FeatureConfigFlag = None,
    options: FbankOptions = FbankOptions(),
) -> None:
    """Store the Fbank features in the rspecifier `table` in `data_directory`, checked against the audio."""
    _import_features(table, data_directory, apply_feature_config(options, fbank_config))


def import_alignments(
    kaldi_model: Annotated[str, "the Kaldi model (final.mdl) that produced the alignments"],
    phones_file: Annotated[Path, "the Kaldi model's phones.txt, with word-position-dependent phones"],
    table: RspecifierArgument,
    model_directory: Annotated[Path, "a model with the same phones; alignments are converted to its tree"],
    output_directory: Path,
) -> None:
    """Convert Kaldi alignments to the transition ids of another model, and write an alignment directory.

    Args:
        kaldi_model: Kaldi's `final.mdl`, which defines the transition ids in `table`.
        phones_file: Phone symbol table of `kaldi_model`.
        table: Rspecifier of alignments at 100 frames per second.
        model_directory: Target model, with a three-state topology and the same phones.
        output_directory: Receives the converted alignments and a copy of the target model.
    """

    def write_outputs(staging_directory: Path) -> None:
        model = AsrModel.load(model_directory)
        kaldi_transition_model = read_transition_model(kaldi_model)
        require_three_state_topology(model.transition_model, model_directory)
        kaldi_phone_ids = kaldi_transition_model.transition_id_to_phone
        phone_id_map = read_phone_map(
            phones_file, kaldi_phone_ids.max(), PhoneSet(model.transition_model.phones)
        )
        kaldi_symbols = read_symbols(phones_file)
        failures: dict[str, str] = {}
        utterance_ids: list[str] = []

        def describe_failure(kaldi_ids: list[int]) -> str:
            for transition_id in kaldi_ids:
                if (
                    0 < transition_id < len(kaldi_phone_ids)
                    and not phone_id_map[kaldi_phone_ids[transition_id]]
                ):
                    symbol = kaldi_symbols[kaldi_phone_ids[transition_id]]
                    return f"{model_directory} has no phone {symbol}. Train it with the same dict directory."
            return f"it is not a valid alignment of {kaldi_model} at 100 frames per second."

        def convert_alignments() -> Iterator[tuple[str, np.ndarray]]:
            for utterance_id, kaldi_ids in read_table(table, kaldi_native_io.SequentialInt32VectorReader):
                utterance_ids.append(utterance_id)
                alignment = convert_kaldi_alignment(
                    np.array(kaldi_ids, np.int32),
                    kaldi_transition_model,
                    phone_id_map,
                    model.transition_model,
                )
                if alignment is None:
                    failures[utterance_id] = describe_failure(kaldi_ids)
                else:
                    yield utterance_id, alignment

        write_archive(staging_directory, ALIGNMENT_ARCHIVE, split_into_shards(convert_alignments()))
        if not utterance_ids:
            raise HybridError(f"the table '{table}' contains no alignments. Check its path.")
        report_failures(failures, len(utterance_ids), "convert")
        model.save(staging_directory)

    run_step("align", output_directory, write_outputs, {"model": model_directory}, always_run=True)


def _import_features(table: str, data_directory: Path, options: FbankOptions) -> None:
    """Store the matrices of the rspecifier `table` as features of `data_directory`.

    Decoding extracts features from audio, so the stored options must reproduce the imported features. They
    are inferred from `options` on the first `_INFERENCE_UTTERANCES` utterances, and checked on one in every
    `_CHECK_INTERVAL`.
    """

    def write_outputs(staging_directory: Path) -> None:
        utterances = {utterance.id: utterance for utterance in read_data_dir(data_directory)}
        rate_hz = options.sample_rate or infer_sample_rate(list(utterances.values()))
        # Each utterance counts as a failure until its matrix has been read.
        failures = dict.fromkeys(utterances, f"the table '{table}' has no features for it.")

        def iterate_matrices() -> Iterator[tuple[str, np.ndarray]]:
            for utterance_id, matrix in read_table(table):
                if len(matrix) == 0 or utterance_id not in failures:
                    continue
                if not np.isfinite(matrix).all():
                    failures[utterance_id] = "its features contain NaN or infinity."
                    continue
                del failures[utterance_id]
                yield utterance_id, matrix.copy()

        def read_audio(entries: list[tuple[str, np.ndarray]]) -> list[ImportedUtterance]:
            readable = []
            for utterance_id, matrix in entries:
                with suppress(AudioError):
                    samples = read_samples(utterances[utterance_id], rate_hz)
                    readable.append(ImportedUtterance(utterance_id, samples, matrix))
            return readable

        matrices = iterate_matrices()
        first_entries = list(itertools.islice(matrices, _INFERENCE_UTTERANCES))
        if not first_entries:
            report_failures(failures, len(utterances), "import")
        matched_options = _match_options(replace(options, sample_rate=rate_hz), read_audio(first_entries))
        dim = SpectralExtractor(matched_options).dim

        def iterate_checked_matrices() -> Iterator[tuple[str, np.ndarray]]:
            for index, entry in enumerate(itertools.chain(first_entries, matrices), 1):
                utterance_id, matrix = entry
                if matrix.shape[1] != dim:
                    raise HybridError(
                        f"{utterance_id} has {matrix.shape[1]} coefficients per frame, but the feature "
                        f"options produce {dim}. {_MISMATCH_REMEDY}"
                    )
                checked = read_audio([entry]) if index % _CHECK_INTERVAL == 0 else []
                if checked and compute_mismatch(matched_options, checked) > _MAX_UTTERANCE_MISMATCH:
                    raise HybridError(
                        f"the features of {utterance_id} don't match its audio, although those of "
                        f"{first_entries[0][0]} do. Compute all features from this data, with one config."
                    )
                yield entry

        write_archive(staging_directory, "features", split_into_shards(iterate_checked_matrices()))
        report_failures(failures, len(utterances), "import")
        save_feature_header(staging_directory, matched_options, list(utterances.values()))

    feature_type = get_feature_type(options)
    run_step(f"make_{feature_type}", data_directory / feature_type, write_outputs, {}, always_run=True)


def _match_options(options: FbankOptions, utterances: list[ImportedUtterance]) -> FbankOptions:
    """Return `options`, or the variation of them that reproduces the features of `utterances`."""
    SpectralExtractor(options)  # reports invalid options
    if not utterances:
        log.warning("the audio is unreadable, so the features cannot be checked against the feature options.")
        return options
    matched_options = infer_feature_options(options, utterances)
    if matched_options is None:
        frame_count, dim = utterances[0].features.shape
        raise HybridError(
            f"the features of {utterances[0].id} ({frame_count} frames of {dim} coefficients) don't match "
            f"its audio at {options.sample_rate} Hz under these options. {_MISMATCH_REMEDY}"
        )
    flags = [
        f"{format_option_name(name)} {format_option_value(value)}"
        for name, value in vars(matched_options).items()
        if value != getattr(options, name)
    ]
    if flags:
        log.warning("the features match the audio with %s, so these options are stored.", " ".join(flags))
    return matched_options


@contextmanager
def _guard_table(wspecifier: str, command_name: str) -> Iterator[None]:
    """Apply `guard_output` to each file of `wspecifier`, with `command_name` as the writer."""
    with ExitStack() as exit_stack:
        for path in list_output_files(wspecifier):
            exit_stack.enter_context(guard_output(path, command_name))
        yield
