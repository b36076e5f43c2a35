"""Lattice scoring, as in Kaldi's score.sh: from stored lattices to hypotheses, CTM and error rates."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from hybrid.core.options import define_option
from hybrid.core.text_io import write_lines
from hybrid.corpus.ctm import format_ctm_line, make_alignment_item
from hybrid.corpus.datadir import write_table
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.decode_directory import HYPOTHESES_FILE, REFERENCES_FILE
from hybrid.decoding.word_alignment import TimedWords, decode_timed_words
from hybrid.execution.parallel_map import map_in_threads
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lattice.compact_lattice import LatticeArchive
from hybrid.lattice.forward_backward import find_best_words
from hybrid.model.scoring_parameters import LatticeScoringParameters
from hybrid.scoring.confidence import fit_calibration, label_correct_words, measure_calibration
from hybrid.scoring.lm_weight_search import SCALES_GRID, select_scales_index
from hybrid.scoring.wer import ErrorRates, Transcripts, count_edits


@dataclass(frozen=True)
class ScaleOptions:
    """Overrides of the tuned LM weight and word penalty. None keeps the tuned value."""

    lm_weight: float | None = define_option(
        None, "LM weight, which divides the acoustic scores; auto is the tuned value", minimum=0.01
    )
    word_penalty: float | None = define_option(
        None, "word insertion penalty; larger gives fewer words; auto is the tuned value"
    )


@dataclass(frozen=True)
class LatticeScoringOptions(ScaleOptions):
    """Overrides of the tuned `LatticeScoringParameters`. None keeps the tuned value."""

    mbr: bool | None = define_option(None, "use minimum Bayes risk decoding instead of the best path")


@dataclass(frozen=True)
class LatticeScorer:
    """Scores the lattices of `utterances`. `vocabulary` is indexed by word id."""

    utterances: Sequence[Utterance]
    vocabulary: Sequence[str]
    transition_model: TransitionModel
    frame_shift_s: float

    @property
    def references(self) -> dict[str, tuple[str, ...]]:
        """The reference transcripts, by utterance id."""
        return get_references(self.utterances)

    def convert_ids_to_words(self, word_ids: np.ndarray) -> tuple[str, ...]:
        """Return the words that `word_ids` denote."""
        return tuple(self.vocabulary[word_id] for word_id in word_ids.tolist())

    def tune_weights(
        self, lattices: LatticeArchive, parameters: LatticeScoringParameters
    ) -> LatticeScoringParameters:
        """Return `parameters` with the LM weight and word penalty from a grid search on `lattices`."""
        references = self.references
        error_counts = np.zeros(len(SCALES_GRID), np.int64)
        for utterance_id in references.keys() & lattices.utterance_ids:
            lattice = lattices[utterance_id].lattice
            hypotheses = [
                self.convert_ids_to_words(find_best_words(lattice, scales)) for scales in SCALES_GRID
            ]
            errors_by_hypothesis = {
                hypothesis: sum(count_edits(references[utterance_id], hypothesis))
                for hypothesis in set(hypotheses)
            }
            error_counts += [errors_by_hypothesis[hypothesis] for hypothesis in hypotheses]
        best_scales = SCALES_GRID[select_scales_index(error_counts, parameters.weights)]
        return parameters._replace(**best_scales._asdict())

    def score_lattices(
        self, directory: Path, parameters: LatticeScoringParameters, tune: bool
    ) -> tuple[dict[str, Any], float]:
        """Score the lattices in `directory`, and write hyp.txt, words.ctm, ref.txt and wer.txt there.

        With `tune`, the weights and the confidence calibration of `parameters` are fitted to the
        references first.

        Returns:
            The scoring entries of result.json, and the CPU seconds of word decoding, without tuning.
        """
        lattices = LatticeArchive(directory)
        if tune:
            parameters = self.tune_weights(lattices, parameters)
        timed_words, cpu_s = self._decode_words(lattices, parameters)
        hypotheses = {
            utterance_id: self.convert_ids_to_words(words.word_ids)
            for utterance_id, words in timed_words.items()
        }
        metadata = write_hypotheses(directory, self.utterances, hypotheses)
        posteriors, is_correct = self._collect_calibration_data(timed_words, hypotheses)
        if tune:
            slope, offset = fit_calibration(posteriors, is_correct)
            parameters = parameters._replace(confidence_slope=slope, confidence_offset=offset)
        self._write_ctm(directory / "words.ctm", timed_words, parameters)
        if metadata["score"]:
            metadata["score"] |= measure_calibration(parameters.compute_confidences(posteriors), is_correct)
        return {"readout": parameters._asdict(), "tuned_here": tune, **metadata}, cpu_s

    def _decode_words(
        self, lattices: LatticeArchive, parameters: LatticeScoringParameters
    ) -> tuple[dict[str, TimedWords], float]:
        """Return the timed words of `lattices` by utterance id, and the CPU seconds used."""

        def decode_utterance(utterance_id: str) -> TimedWords:
            return decode_timed_words(lattices[utterance_id], parameters, self.transition_model)

        utterance_ids = lattices.utterance_ids
        decode_utterance(next(iter(utterance_ids)))  # warm up: the RTF excludes loading the JIT kernels
        start_cpu_s = time.process_time()
        timed_words = dict(zip(utterance_ids, map_in_threads(decode_utterance, utterance_ids), strict=True))
        return timed_words, time.process_time() - start_cpu_s

    def _collect_calibration_data(
        self, timed_words: dict[str, TimedWords], hypotheses: Transcripts
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior and the correctness of each word of the `hypotheses` that have a reference."""
        references = self.references
        posteriors = [np.empty(0)]
        is_correct: list[bool] = []
        for utterance_id, words in timed_words.items():
            if utterance_id in references:
                posteriors.append(words.posteriors)
                is_correct.extend(label_correct_words(references[utterance_id], hypotheses[utterance_id]))
        return np.concatenate(posteriors), np.array(is_correct, bool)

    def _write_ctm(
        self, path: Path, timed_words: dict[str, TimedWords], parameters: LatticeScoringParameters
    ) -> None:
        lines = []
        for utterance in sorted(self.utterances, key=attrgetter("recording.id", "start_s")):
            if utterance.id not in timed_words:
                continue
            word_ids, frame_ranges, posteriors = timed_words[utterance.id]
            words = self.convert_ids_to_words(word_ids)
            confidences = parameters.compute_confidences(posteriors)
            for word, frame_range, confidence in zip(words, frame_ranges.tolist(), confidences, strict=True):
                start_frame, end_frame = frame_range
                item = make_alignment_item(utterance, word, start_frame, end_frame, self.frame_shift_s)
                lines.append(f"{format_ctm_line(utterance, item)} {confidence:.3f}")
        write_lines(path, lines)


def write_hypotheses(
    output_directory: Path, utterances: Sequence[Utterance], hypotheses: Transcripts
) -> dict[str, Any]:
    """Write hyp.txt and, if `utterances` have references, ref.txt and wer.txt to `output_directory`.

    Returns the "failed" and "score" entries of result.json. An utterance that is missing from
    `hypotheses` counts as failed.
    """
    write_table(
        output_directory / HYPOTHESES_FILE,
        {utterance.id: hypotheses.get(utterance.id, ()) for utterance in utterances},
    )
    references = get_references(utterances)
    summary = None
    if any(references.values()):
        error_rates = ErrorRates.from_transcripts(references, hypotheses)
        write_table(output_directory / REFERENCES_FILE, references)
        write_lines(output_directory / "wer.txt", error_rates.format_lines())
        summary = error_rates.to_dict()
    return {"failed": len(utterances) - len(hypotheses), "score": summary}


def get_references(utterances: Sequence[Utterance]) -> dict[str, tuple[str, ...]]:
    """Return the transcripts of those `utterances` that have one, by utterance id."""
    return {utterance.id: utterance.words for utterance in utterances if utterance.words is not None}
