"""The `diagnose` step, which attributes a decode's errors to their causes for the report."""

import functools
import itertools
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.serialization import save_header
from hybrid.corpus.audio import read_samples
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.corpus.split import shuffle_by_hash
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import DIAGNOSIS_DIRECTORY, HYPOTHESES_FILE, DecodeDirectory
from hybrid.decoding.forced_scoring import ForcedScorer
from hybrid.decoding.speech_scoring import iterate_utterance_scores, transform_speech_runs
from hybrid.decoding.word_alignment import split_to_words
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_cache import run_step
from hybrid.features.endpointer import extract_speech_runs
from hybrid.features.fbank_mfcc import SpectralExtractor, SpectrogramOptions
from hybrid.lang.lang import Lang
from hybrid.lattice.forward_backward import find_best_words
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel
from hybrid.scoring.error_analysis import (
    AttributionInputs,
    ErrorAttribution,
    Words,
    attribute_errors,
    detect_truncated_edges,
)
from hybrid.scoring.wer import resolve_sentence_pair

_MAX_UTTERANCES = 100
_MAX_DURATION_S = 60  # the analysis time is quadratic in the duration
_PLOT_DURATION_S = 5


def analyze_errors(
    decode_directory: Annotated[Path, "a scored decode; the analysis is stored in it, for the report"],
    *,
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Attribute the errors in up to 100 utterances of `decode_directory`, in diagnosis/causes.json."""
    decode = DecodeDirectory(decode_directory)
    if not (decode.is_reproducible_per_utterance and decode.result["score"]):
        message = "error analysis needs a scored decode that used a graph, with no adaptation or neural LM."
        raise FileError(decode_directory, None, message)

    def write_outputs(staging_directory: Path) -> None:
        analyzer = _ErrorAnalyzer(decode, device)
        hypotheses = KaldiTextTable(decode_directory / HYPOTHESES_FILE).parse_transcripts()
        misrecognized = [
            utterance
            for utterance in shuffle_by_hash(decode.utterances)
            if utterance.words != hypotheses[utterance.id] and analyzer.is_eligible(utterance)
        ]
        attributions = [
            {"utterance": utterance.id, **attribution._asdict()}
            for utterance in misrecognized[:_MAX_UTTERANCES]
            for attribution in analyzer.analyze_utterance(utterance, hypotheses[utterance.id])
        ]
        # Plot the first utterance that can be aligned, preferring one with errors.
        plot_data = None
        for utterance in itertools.chain(misrecognized, filter(analyzer.is_eligible, decode.utterances)):
            plot_data = analyzer.compute_plot_data(utterance)
            if plot_data is not None:
                np.save(staging_directory / "spectrogram.npy", plot_data.pop("spectrogram"))
                break
        save_header(staging_directory / "causes.json", findings=attributions, picture=plot_data)

    output_directory = decode_directory / DIAGNOSIS_DIRECTORY
    inputs = {"decode": decode_directory}
    run_step("diagnose", output_directory, write_outputs, inputs, {"precision": device.precision}, version=2)


class _ErrorAnalyzer:
    """Force-aligns utterances with the model, lexicon, LM and scales that produced a decode."""

    def __init__(self, decode: DecodeDirectory, device: DeviceOptions) -> None:
        directories = decode.input_directories
        self._decode = decode
        self._model = AsrModel.load(directories["model"], device).with_warps(decode.result["warps"])
        self._extractor = self._model.front_end.extractor
        spectrogram_options = SpectrogramOptions(sample_rate=self._extractor.rate_hz, mel_bins=100)
        self._spectrogram_extractor = SpectralExtractor(spectrogram_options)
        self._lang = Lang.load(directories["graph"])
        self._scales = decode.scoring_parameters.weights
        lm = NgramModel.load(directories["lm"])
        self._scorer = ForcedScorer(self._model.transition_model, self._lang, lm, self._scales)

    def is_eligible(self, utterance: Utterance) -> bool:
        """Return whether `utterance` has a lattice and lasts at most _MAX_DURATION_S."""
        lattices = self._decode.lattices
        if utterance.id not in lattices.utterance_ids:
            return False
        return lattices[utterance.id].frame_count * self._decode.result["frame_shift_s"] <= _MAX_DURATION_S

    def _compute_spectrogram_and_scores(self, utterance: Utterance) -> tuple[np.ndarray, np.ndarray]:
        """Return the log spectrogram (time, bins) and the log-likelihoods (output_frames, pdf_count)."""
        samples = read_samples(utterance, self._extractor.rate_hz)
        raw_runs = extract_speech_runs(self._extractor, samples)
        (runs,) = transform_speech_runs(self._model.front_end, [raw_runs], [utterance.speaker])
        spectrogram = self._spectrogram_extractor(samples)
        return spectrogram, np.concatenate(list(iterate_utterance_scores(self._model, runs)))

    def analyze_utterance(self, utterance: Utterance, hypothesis: Words) -> list[ErrorAttribution]:
        """Return the cause of each error span in the `hypothesis` for `utterance`."""
        spectrogram, scores = self._compute_spectrogram_and_scores(utterance)
        best_word_ids = find_best_words(self._decode.lattices[utterance.id].lattice, self._scales)
        inputs = AttributionInputs(
            vocabulary=self._scorer.graph_vocabulary,
            truncated_edges=detect_truncated_edges(np.log(np.exp(spectrogram).sum(axis=1))),
            compute_costs=functools.cache(functools.partial(self._scorer.compute_costs, scores)),
            best_path_words=tuple(self._lang.words[word_id] for word_id in best_word_ids),
        )
        reference, hypothesis_words = resolve_sentence_pair(utterance.words or (), hypothesis)
        return attribute_errors(tuple(reference), tuple(hypothesis_words), inputs)

    def compute_plot_data(self, utterance: Utterance) -> dict[str, Any] | None:
        """Return the spectrogram and reference alignment of `utterance`, or None if alignment fails.

        The spectrogram is truncated to `_PLOT_DURATION_S`.
        `extent` holds the plot's limits in seconds and kHz. `phones` and `words` hold (label, start, end).
        """
        if not (utterance.words and self._scorer.graph_vocabulary.issuperset(utterance.words)):
            return None
        spectrogram, scores = self._compute_spectrogram_and_scores(utterance)
        arcs = self._scorer.find_best_path(utterance.words, scores)
        if arcs is None:
            return None
        segmentation = split_to_words(arcs["tid"][arcs["tid"] > 0], self._model.transition_model)
        boundaries_s = segmentation.phone_boundaries * self._decode.result["frame_shift_s"]
        phone_set = self._lang.phones
        phone_names = [phone_set.names[index] for index in phone_set.base_indices[segmentation.phones]]
        word_times_s = boundaries_s[segmentation.word_phone_ranges].tolist()
        excerpt = spectrogram[: round(_PLOT_DURATION_S / self._extractor.frame_shift_s)]
        nyquist_khz = self._extractor.rate_hz / 2000
        return {
            "utterance": utterance.id,
            "spectrogram": excerpt,
            "extent": [0, len(excerpt) * self._extractor.frame_shift_s, 0, nyquist_khz],
            "phones": list(zip(phone_names, boundaries_s.tolist(), boundaries_s[1:].tolist(), strict=False)),
            "words": [(word, *times_s) for word, times_s in zip(utterance.words, word_times_s, strict=True)],
        }
