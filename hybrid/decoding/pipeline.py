"""The decoding pipeline from audio to words: search, determinization, LM rescoring and lattice scoring."""

import itertools
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.options import apply_overrides
from hybrid.corpus.segmentation import AudioSegment
from hybrid.corpus.unspaced_scripts import join_words
from hybrid.decoding.contextual_biasing import BiasingVocabulary
from hybrid.decoding.lattice_decoder import LatticeDecoder, determinize_raw_lattice
from hybrid.decoding.transcript import Alternative, Segment, Word
from hybrid.decoding.word_alignment import decode_timed_words, split_to_words
from hybrid.features.endpointer import extract_speech_runs
from hybrid.graph.decoding_graph import DecodingGraph
from hybrid.graph.hclg_graph import load_decoding_graph
from hybrid.lang.lang import Lang
from hybrid.lattice.compact_lattice import CompactLattice
from hybrid.lattice.forward_backward import compute_forward_log_probs, get_path_words
from hybrid.lattice.nbest import iterate_nbest
from hybrid.lattice.ngram_rescoring import NgramRescorer
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel
from hybrid.model.scoring_parameters import LatticeScoringParameters
from hybrid.search.beam_search import SearchOptions
from hybrid.search.raw_lattice import Lattice
from hybrid.search.token_passing import BeamSearchConfig

_PATHS_PER_ALTERNATIVE = 10  # with biasing, several paths can have the same words


@dataclass(frozen=True)
class DecodingPipeline:
    """A model with the graph, search configuration, rescoring LM and scoring parameters to decode with."""

    model: AsrModel
    graph: DecodingGraph
    vocabulary: BiasingVocabulary
    beams: BeamSearchConfig
    scoring_parameters: LatticeScoringParameters
    rescorer: NgramRescorer | None

    @classmethod
    def load(
        cls, model: AsrModel, graph_directory: Path, lm_directory: Path, search_options: SearchOptions
    ) -> Self:
        """Load the graph of `model`, and the rescoring LM if `lm_directory` is not `graph_directory`.

        `search_options` override the default beams of `model`.
        """
        graph, lang = load_decoding_graph(graph_directory, model.transition_model)
        beams = apply_overrides(model.default_beams, search_options)
        rescorer = None
        if lm_directory != graph_directory:
            graph_lm = NgramModel.load(graph_directory)
            rescorer = NgramRescorer(graph_lm, NgramModel.load(lm_directory), lang.words)
        scoring_parameters = model.scoring_parameters or LatticeScoringParameters(1 / beams.acoustic_scale)
        return cls(model, graph, BiasingVocabulary(lang), beams, scoring_parameters, rescorer)

    @property
    def lang(self) -> Lang:
        """The lang of the graph, without biasing words."""
        return self.vocabulary.lang

    def make_word_lattice(self, raw_lattice: Lattice) -> CompactLattice:
        """Determinize `raw_lattice`, and rescore it if the pipeline has a rescoring LM."""
        word_lattice = determinize_raw_lattice(raw_lattice, self.beams)
        return self.rescorer(word_lattice) if self.rescorer else word_lattice

    def make_resolved_lattice(self, raw_lattice: Lattice) -> CompactLattice | None:
        """Return the word lattice of `raw_lattice` with its biasing words resolved, or None if rejected."""
        word_lattice = self.make_word_lattice(raw_lattice)
        lattice = self.vocabulary.resolve_word_ids(word_lattice.lattice, self.scoring_parameters.weights)
        return None if lattice is None else word_lattice._replace(lattice=lattice)

    def recognize_segment(self, audio_segment: AudioSegment, nbest: int) -> Segment:
        """Decode `audio_segment` as one utterance, with up to `nbest` alternatives.

        The result has no words if the audio is one pause or shorter than a frame, or if no path
        survives pruning.
        """
        extractor = self.model.front_end.extractor
        end_s = audio_segment.start_s + len(audio_segment.samples) / extractor.rate_hz
        empty_segment = Segment(round(audio_segment.start_s, 3), round(end_s, 3))
        runs = extract_speech_runs(extractor, audio_segment.samples)
        if not runs.features:
            return empty_segment
        decoder = LatticeDecoder(self.model, self.graph, self.beams)
        (segment,) = decoder.decode(
            [runs], [""], lambda lattice: self.convert_lattice_to_segment(lattice, empty_segment, nbest)
        )
        return segment or empty_segment

    def convert_lattice_to_segment(self, raw_lattice: Lattice, empty_segment: Segment, nbest: int) -> Segment:
        """Return `empty_segment` with the words of `raw_lattice` and up to `nbest` alternatives."""
        parameters = self.scoring_parameters
        word_lattice = self.make_resolved_lattice(raw_lattice)
        if word_lattice is None:
            return replace(empty_segment, rejected=True)
        timed_words = decode_timed_words(word_lattice, parameters, self.model.transition_model)
        confidences = parameters.compute_confidences(timed_words.posteriors)
        words = self._make_words(timed_words.word_ids, timed_words.frame_ranges, confidences, empty_segment)
        alternatives = self._compute_alternatives(word_lattice, empty_segment, nbest) if nbest > 0 else ()
        return replace(empty_segment, words=words, alternatives=alternatives)

    def _make_words(
        self, word_ids: np.ndarray, frame_ranges: np.ndarray, confidences: np.ndarray, segment: Segment
    ) -> tuple[Word, ...]:
        """Return the words with `frame_ranges` (word_count, 2) converted to times within `segment`."""
        times_s = np.minimum(segment.start_s + frame_ranges * self.model.frame_shift_s, segment.end_s)
        return tuple(
            Word(self.vocabulary.get_word(word_id), start_s, end_s, confidence)
            for word_id, (start_s, end_s), confidence in zip(
                word_ids.tolist(), times_s.round(3).tolist(), confidences.round(3).tolist(), strict=True
            )
        )

    def _compute_alternatives(
        self, word_lattice: CompactLattice, segment: Segment, nbest: int
    ) -> tuple[Alternative, ...]:
        """Return up to `nbest` distinct texts, with their paths' summed posteriors and best times."""
        lattice = word_lattice.lattice
        scales = self.scoring_parameters.weights
        total_log_prob = compute_forward_log_probs(lattice, scales)[-1]
        posteriors: dict[str, float] = {}
        best_paths: dict[str, np.ndarray] = {}
        for cost, path in itertools.islice(iterate_nbest(lattice, scales), nbest * _PATHS_PER_ALTERNATIVE):
            posterior = math.exp(-cost - total_log_prob)
            text = join_words(map(self.vocabulary.get_word, get_path_words(lattice, path).tolist()))
            if not posterior or (text not in posteriors and len(posteriors) == nbest):
                break
            posteriors[text] = posteriors.get(text, 0) + posterior
            best_paths.setdefault(text, path)
        alternatives = []
        for text, posterior in sorted(posteriors.items(), key=lambda item: -item[1]):
            probability = min(float(f"{posterior:.4g}"), 1.0)
            words = self._align_path_words(word_lattice, best_paths[text], probability, segment)
            alternatives.append(Alternative(text, probability, words))
        return tuple(alternatives)

    def _align_path_words(
        self, word_lattice: CompactLattice, path: np.ndarray, confidence: float, segment: Segment
    ) -> tuple[Word, ...]:
        """Return the timed words of `path`. A partial path's word without phones is put at its end."""
        word_ids = get_path_words(word_lattice.lattice, path)
        _, transition_ids = word_lattice.arc_tids.gather_rows(path)
        aligned_ranges = split_to_words(transition_ids, self.model.transition_model).word_frame_ranges
        frame_ranges = np.full((len(word_ids), 2), word_lattice.frame_count)
        frame_ranges[: len(aligned_ranges)] = aligned_ranges[: len(word_ids)]
        return self._make_words(word_ids, frame_ranges, np.full(len(word_ids), confidence), segment)
