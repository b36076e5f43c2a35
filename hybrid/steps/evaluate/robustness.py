"""The `robustness` step, which decodes a sample of a test set under added noise and reverberation."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from hybrid.core.batching import split_by_size
from hybrid.core.errors import FileError, HybridError
from hybrid.core.options import define_option
from hybrid.core.serialization import load_header, save_header
from hybrid.corpus.audio import read_duration_s, read_samples
from hybrid.corpus.split import shuffle_by_hash
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import ROBUSTNESS_DIRECTORY, ROBUSTNESS_TABLE_FILE, DecodeDirectory
from hybrid.decoding.lattice_decoder import LatticeDecoder
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.transcript import Segment
from hybrid.evaluation.report.robustness_table import RobustnessTable
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import map_in_threads
from hybrid.execution.progress import track_progress
from hybrid.execution.step_cache import run_step
from hybrid.execution.step_key import StepInputs
from hybrid.features.augmentation.noise_reverb import list_audio_files
from hybrid.features.augmentation.test_conditions import NoiseCondition, NoiseSimulator
from hybrid.features.endpointer import SpeechRuns, extract_speech_runs
from hybrid.model.asr_model import AsrModel
from hybrid.model.provenance import record_augmentation_sources
from hybrid.scoring.wer import ErrorCounts
from hybrid.search.beam_search import SearchOptions
from hybrid.search.token_passing import BeamSearchConfig

_MAX_ABS_SNR_DB = 100


@dataclass(frozen=True)
class RobustnessOptions:
    """The test conditions and the sample size of `hybrid robustness`."""

    snrs: str = define_option("20 10 0", "signal-to-noise ratios, in dB")
    minutes: float = define_option(
        10.0, "minutes of speech per condition; larger is slower and more precise", minimum=0.01
    )
    reverberation: bool = define_option(True, "also measure every condition with reverberation")

    @property
    def snrs_db(self) -> list[float]:
        """The distinct values of `snrs`, in decreasing order. Raises HybridError if `snrs` is invalid."""
        try:
            snrs_db = sorted({float(text) for text in self.snrs.replace(",", " ").split()}, reverse=True)
        except ValueError:
            snrs_db = []
        if not (snrs_db and all(abs(snr_db) <= _MAX_ABS_SNR_DB for snr_db in snrs_db)):
            raise HybridError(
                f"--snrs is '{self.snrs}'. "
                f"Use numbers from -{_MAX_ABS_SNR_DB} to {_MAX_ABS_SNR_DB}, such as '20 10 0'."
            )
        return snrs_db


def measure_robustness(
    decode_directory: Annotated[
        Path, "a decode of transcribed speech; the table is stored in it, for the report"
    ],
    *,
    noise: Annotated[Path | None, "directory of noise recordings that were not used in training"] = None,
    rooms: Annotated[
        Path | None, "directory of room impulse responses (RIRs) not used in training; default is synthetic"
    ] = None,
    options: RobustnessOptions = RobustnessOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Save and print the error rate of `decode_directory`'s system by noise type, SNR and reverberation."""
    noise_files = list_audio_files(noise)
    rir_files = list_audio_files(rooms)
    snrs_db = options.snrs_db

    def write_outputs(staging_directory: Path) -> None:
        decode = DecodeDirectory(decode_directory)
        pipeline = _load_pipeline(decode, device)
        utterances = _sample_utterances(decode, options.minutes)
        for path in noise_files + rir_files:
            if record_augmentation_sources([path]).sounds[0] in pipeline.model.provenance.sounds:
                message = "this file was used to augment the training data. Test with other noises and RIRs."
                raise FileError(path, None, message)
        simulator = NoiseSimulator(
            noise_files, rir_files, utterances, pipeline.model.front_end.extractor.rate_hz
        )
        conditions = _list_conditions(simulator.noise_types, snrs_db, options.reverberation)
        cells = [
            _evaluate_condition(pipeline, utterances, simulator, condition)
            for condition in track_progress(conditions, "decoding")
        ]
        save_header(staging_directory / ROBUSTNESS_TABLE_FILE, cells=cells)

    output_directory = decode_directory / ROBUSTNESS_DIRECTORY
    inputs: StepInputs = {"decode": decode_directory, "noise": noise_files, "rooms": rir_files}
    settings = {"options": options, "precision": device.precision}
    run_step("robustness", output_directory, write_outputs, inputs, settings, version=2)
    table = RobustnessTable(load_header(output_directory / ROBUSTNESS_TABLE_FILE)["cells"])
    print(*table.format_lines(), sep="\n")


def _list_conditions(
    noise_types: list[str], snrs_db: list[float], reverberation: bool
) -> list[NoiseCondition]:
    """Return the conditions for `noise_types`, `snrs_db` and `reverberation`, in `RobustnessTable` order."""
    noise_settings = [("", math.inf), *itertools.product(noise_types, snrs_db)]
    reverberation_settings = [False, True] if reverberation else [False]
    return [
        NoiseCondition(is_reverberant, noise_type, snr_db)
        for is_reverberant in reverberation_settings
        for noise_type, snr_db in noise_settings
    ]


def _load_pipeline(decode: DecodeDirectory, device: DeviceOptions) -> DecodingPipeline:
    """Load the model, graph and LM of `decode`, with the search and scoring parameters that it used."""
    if not decode.has_lattices or "neural_share" in decode.result or "second_pass" in decode.result:
        message = (
            "only a first-pass graph decode, or its n-gram rescoring, can be repeated under noise. "
            "Specify one such as exp/dnn_lfmmi/decode_test."
        )
        raise FileError(decode.path, None, message)
    directories = decode.input_directories
    model = AsrModel.load(directories["model"], device).with_warps(decode.result["warps"])
    pipeline = DecodingPipeline.load(model, directories["graph"], directories["lm"], SearchOptions())
    search_config = BeamSearchConfig(**decode.result["beams"])
    return replace(pipeline, beams=search_config, scoring_parameters=decode.scoring_parameters)


def _sample_utterances(decode: DecodeDirectory, minutes: float) -> list[Utterance]:
    """Return a deterministic sample of about `minutes` of the transcribed, decoded utterances."""
    candidates = shuffle_by_hash(
        [
            utterance
            for utterance in decode.utterances
            if utterance.words and utterance.id in decode.durations_s
        ]
    )
    if not candidates:
        raise FileError(decode.path, None, "the decoded data has no transcripts. Decode transcribed data.")
    first_shard = split_by_size(map(read_duration_s, candidates), 60 * minutes)[0]
    return candidates[: first_shard.stop]


def _evaluate_condition(
    pipeline: DecodingPipeline,
    utterances: list[Utterance],
    simulator: NoiseSimulator,
    condition: NoiseCondition,
) -> dict[str, Any]:
    """Decode `utterances` under `condition`, and return the condition's cell of grid.json."""
    extractor = pipeline.model.front_end.extractor

    def extract_features(utterance: Utterance) -> SpeechRuns:
        samples = read_samples(utterance, extractor.rate_hz)
        return extract_speech_runs(extractor, simulator.apply_condition(condition, utterance, samples))

    segments = LatticeDecoder(pipeline.model, pipeline.graph, pipeline.beams).decode(
        list(map_in_threads(extract_features, utterances)),
        [utterance.speaker for utterance in utterances],
        lambda lattice: pipeline.convert_lattice_to_segment(lattice, Segment(0, math.inf), nbest=0),
    )
    references = {utterance.id: utterance.words or () for utterance in utterances}
    hypotheses = {
        utterance.id: [word.word for word in segment.words]
        for utterance, segment in zip(utterances, segments, strict=True)
        if segment
    }
    counts = ErrorCounts.from_transcripts(references, hypotheses)
    snr_db = condition.snr_db if condition.noise else None
    return condition._asdict() | {"snr_db": snr_db, "errors": counts.errors, "words": counts.reference_length}
