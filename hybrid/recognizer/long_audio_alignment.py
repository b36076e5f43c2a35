"""Forced alignment of long audio with a transcript that may have insertions and omissions.

The first pass decodes each audio segment with a trigram LM of the transcript. Runs of words that match
the transcript become anchors. The second pass aligns each segment with the words near its anchors,
using a grammar that can skip any word but an anchor and has a filler for untranscribed speech.
"""

import difflib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.corpus.segmentation import AudioSegment
from hybrid.corpus.special_tokens import UNKNOWN_WORD
from hybrid.corpus.utterance import AlignmentItem
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.speech_scoring import PAUSE_SPEECH_SCORE, iterate_utterance_scores, transform_speech_runs
from hybrid.decoding.word_alignment import split_to_words
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.endpointer import FRAMES_PER_HOP, detect_pauses, extract_speech_runs
from hybrid.graph.decoding_graph import DecodingGraph, compile_graph
from hybrid.graph.fst import Fst, make_arcs
from hybrid.graph.grammar_fst import get_backoff_label
from hybrid.graph.hclg import compose_hclg, compose_lg, compose_with_lexicon
from hybrid.lang.lang import Lang
from hybrid.lang.phones import SPOKEN_NOISE
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.search.beam_search import BeamSearch, BestPath

_MIN_ANCHOR_WORDS = 3
_CANDIDATE_RADIUS_WORDS = 80  # the maximum distance of a segment's candidate words from its anchors
_SKIP_COST = 10.0  # for skipping a whole run of words between anchors
_FILLER_COST = 10.0  # for entering the filler
_FILLER_COST_PER_S = 40.0  # relative to the best pdf of each frame
_ALIGNMENT_BEAM = 40.0
_MAX_PHONE_DURATION_S = 0.6  # a longer phone inside a word lies on music or noise
_MAX_SEARCH_PASSES = 8
_FILLER_LABEL = 1  # an output label of the alignment grammar
_FIRST_CANDIDATE_LABEL = 2
_FILLER_INDEX = -1  # the transcript index reported for untranscribed speech


@dataclass(frozen=True)
class Alignment:
    """The word and phone alignment of a recording.

    Attributes:
        words: The aligned words in time order. Untranscribed speech has the symbol <unk>.
        phones: The aligned phones, including silence.
        unspoken: The zero-based index and the text of each transcript word that was not aligned.
        end_s: The end time of the audio.
    """

    words: list[AlignmentItem]
    phones: list[AlignmentItem]
    unspoken: list[tuple[int, str]]
    end_s: float


class _CandidateWords(NamedTuple):
    """The transcript indices of the words that one segment may contain, and which of them are anchors."""

    indices: np.ndarray
    is_anchor: np.ndarray


def align_transcript(
    pipeline: DecodingPipeline,
    lang: Lang,
    words: Sequence[str],
    iterate_segments: Callable[[], Iterator[AudioSegment]],
) -> Alignment:
    """Align the transcript `words` with a recording.

    Args:
        pipeline: Provides the model and the beams. Its graph is not used.
        lang: Has the pronunciations of `words`. An OOV word is aligned as spoken noise.
        words: The normalized transcript.
        iterate_segments: Returns an iterator over the audio segments. It is called once for each pass.
    """
    if pipeline.model.first_pass:
        raise HybridError(
            "a SAT model cannot align without a speaker's fMLLR transform. "
            "Use its speaker-independent subdirectory si, or work/model."
        )
    aligner = _LongAudioAligner(pipeline, lang)
    word_ids = lang.words_to_ids(words)
    anchor_segments = aligner.find_anchors(word_ids, iterate_segments())
    word_items = []
    phone_items = []
    aligned_indices = set()
    next_word_index = 0
    end_s = 0.0
    for segment_index, segment in enumerate(iterate_segments()):
        candidates = _select_candidates(anchor_segments, segment_index, next_word_index)
        word_indices, segment_words, segment_phones = aligner.align_segment(segment, word_ids, candidates)
        for word_index, item in zip(word_indices, segment_words, strict=True):
            symbol = UNKNOWN_WORD if word_index == _FILLER_INDEX else words[word_index]
            word_items.append(item._replace(symbol=symbol))
            aligned_indices.add(word_index)
            next_word_index = max(next_word_index, word_index + 1)
        phone_items += segment_phones
        end_s = aligner.get_end_time(segment)
    unaligned_words = [(index, word) for index, word in enumerate(words) if index not in aligned_indices]
    return Alignment(word_items, phone_items, unaligned_words, end_s)


def _select_candidates(
    anchor_segments: np.ndarray, segment_index: int, next_word_index: int
) -> _CandidateWords:
    """Return the words within `_CANDIDATE_RADIUS_WORDS` of the anchors of segment `segment_index`.

    If it has no anchors, the range is centered on `next_word_index`. Candidates start at `next_word_index` or
    later, and end before the first anchor of a later segment.
    """
    anchor_indices = np.flatnonzero(anchor_segments == segment_index)
    later_anchor_indices = np.flatnonzero(anchor_segments > segment_index)
    end_index = later_anchor_indices[0] if len(later_anchor_indices) else len(anchor_segments)
    is_candidate = np.zeros(end_index, bool)
    for center_index in anchor_indices.tolist() or [next_word_index]:
        start_index = max(center_index - _CANDIDATE_RADIUS_WORDS, next_word_index)
        is_candidate[start_index : center_index + _CANDIDATE_RADIUS_WORDS] = True
    indices = np.flatnonzero(is_candidate)
    return _CandidateWords(indices, anchor_segments[indices] == segment_index)


@dataclass(frozen=True)
class _LongAudioAligner:
    """The two decoding passes of long-audio alignment, over the words of `lang`."""

    pipeline: DecodingPipeline
    lang: Lang

    def find_anchors(self, word_ids: np.ndarray, segments: Iterator[AudioSegment]) -> np.ndarray:
        """Return, for each of the transcript's `word_ids`, the index of the segment it anchors, or -1."""
        transcript = [self.lang.words[word_id] for word_id in word_ids]
        lm = train_kneser_ney([transcript], self.lang.words, order=3)
        graph = self._compile_graph(compose_lg(self.lang, lm))
        paths = map_in_threads(
            lambda segment: self._find_best_path(segment, graph, has_filler=False), segments
        )
        hypotheses = [path.words.tolist() for path in paths]
        segment_indices = np.repeat(np.arange(len(hypotheses)), list(map(len, hypotheses)))
        hypothesis_word_ids = list(itertools.chain.from_iterable(hypotheses))
        matcher = difflib.SequenceMatcher(None, word_ids.tolist(), hypothesis_word_ids, autojunk=False)
        anchor_segments = np.full(len(word_ids), -1)
        for transcript_start, hypothesis_start, length in matcher.get_matching_blocks():
            if length >= _MIN_ANCHOR_WORDS:
                # Exclude the first and last word, which the biased LM may have forced onto other speech.
                offsets = np.arange(1, length - 1)
                anchor_segments[transcript_start + offsets] = segment_indices[hypothesis_start + offsets]
        return anchor_segments

    def align_segment(
        self, segment: AudioSegment, word_ids: np.ndarray, candidates: _CandidateWords
    ) -> tuple[list[int], list[AlignmentItem], list[AlignmentItem]]:
        """Align `segment` with the `candidates` among the transcript's `word_ids`.

        Returns:
            The transcript index of each aligned word (`_FILLER_INDEX` for the filler), the words' items
            with empty symbols, and the phones' items.
        """
        grammar = self._make_grammar(word_ids, candidates)
        graph = self._compile_graph(compose_with_lexicon(self.lang, grammar))
        path = self._find_best_path(segment, graph, has_filler=True)
        if not len(path.tids):
            return [], [], []
        model = self.pipeline.model
        segmentation = split_to_words(path.tids, model.transition_model)
        boundaries_s = np.minimum(
            segment.start_s + segmentation.phone_boundaries * model.frame_shift_s, self.get_end_time(segment)
        )

        def make_item(symbol: str, start_phone: int, end_phone: int) -> AlignmentItem:
            start_s = boundaries_s[start_phone]
            duration_s = boundaries_s[end_phone].round(3) - start_s.round(3)
            return AlignmentItem(symbol, round(float(start_s), 3), round(float(duration_s), 3))

        word_count = min(len(path.words), len(segmentation.word_phone_ranges))
        transcript_indices = np.append(_FILLER_INDEX, candidates.indices)
        word_indices = transcript_indices[path.words[:word_count] - _FILLER_LABEL].tolist()
        word_items = [
            make_item("", start_phone, end_phone)
            for start_phone, end_phone in segmentation.word_phone_ranges[:word_count].tolist()
        ]
        phone_set = self.lang.phones
        phone_items = [
            make_item(phone_set.names[base_index], phone_index, phone_index + 1)
            for phone_index, base_index in enumerate(phone_set.base_indices[segmentation.phones])
        ]
        return word_indices, word_items, phone_items

    def get_end_time(self, segment: AudioSegment) -> float:
        """Return the end time of `segment` in seconds, rounded to milliseconds."""
        rate_hz = self.pipeline.model.front_end.extractor.rate_hz
        return round(segment.start_s + len(segment.samples) / rate_hz, 3)

    def _make_grammar(self, word_ids: np.ndarray, candidates: _CandidateWords) -> Fst:
        """Return a linear grammar of `candidates`, with skip arcs and filler self-loops.

        The arc of candidate n leaves state n and has the output label `_FIRST_CANDIDATE_LABEL + n`.
        """
        candidate_count = len(candidates.indices)
        states = np.arange(candidate_count)
        candidate_word_ids = word_ids[candidates.indices]
        word_arcs = make_arcs(states, states + 1, candidate_word_ids, states + _FIRST_CANDIDATE_LABEL)

        is_optional = ~candidates.is_anchor
        run_ids = np.cumsum(candidates.is_anchor)
        skip_costs = _SKIP_COST / np.bincount(run_ids, is_optional)[run_ids][is_optional]
        skip_states = states[is_optional]
        skip_arcs = make_arcs(skip_states, skip_states + 1, get_backoff_label(self.lang), 0, skip_costs)

        # No filler between two anchors, or before an OOV word, whose arc has the same input label.
        unknown_id = self.lang.word_to_id[UNKNOWN_WORD]
        allows_filler = np.append(is_optional, True) | np.append(True, is_optional)
        filler_states = np.flatnonzero(allows_filler & (np.append(candidate_word_ids, 0) != unknown_id))
        filler_arcs = make_arcs(filler_states, filler_states, unknown_id, _FILLER_LABEL, _FILLER_COST)

        final_costs = np.append(np.full(candidate_count, np.inf), 0).astype(np.float32)
        return Fst(np.concatenate([word_arcs, skip_arcs, filler_arcs]), final_costs)

    def _compile_graph(self, lg: Fst) -> DecodingGraph:
        transition_model = self.pipeline.model.transition_model
        return compile_graph(compose_hclg(lg, transition_model), transition_model.transition_id_to_pdf)

    def _find_filler_pdfs(self) -> np.ndarray:
        """Return the pdf ids that only the spoken-noise phone uses."""
        transition_model = self.pipeline.model.transition_model
        base_indices = self.lang.phones.base_indices[transition_model.transition_id_to_phone]
        is_noise = base_indices == self.lang.phones.names.index(SPOKEN_NOISE)
        pdf_ids = transition_model.transition_id_to_pdf
        return np.setdiff1d(pdf_ids[is_noise], pdf_ids[~is_noise])

    def _find_best_path(self, segment: AudioSegment, graph: DecodingGraph, has_filler: bool) -> BestPath:
        """Return the best path of `segment` through `graph`, or an empty path if there is none.

        The HMMs do not limit durations, so aligning words to music can cost less than the filler. The audio
        of phones longer than `_MAX_PHONE_DURATION_S` is therefore treated as a pause, and the search
        repeated, for at most `_MAX_SEARCH_PASSES` passes.
        """
        is_pause = detect_pauses(segment.samples, self.pipeline.model.front_end.extractor.rate_hz)
        for _ in range(_MAX_SEARCH_PASSES):
            path = self._search_speech_runs(segment, is_pause, graph, has_filler)
            stretched_hops = self._find_overlong_phone_hops(path)
            if is_pause[stretched_hops].all():
                break
            is_pause[stretched_hops] = True
        return path

    def _find_overlong_phone_hops(self, path: BestPath) -> list[int]:
        """Return the endpointer hops inside the word phones of `path` that exceed `_MAX_PHONE_DURATION_S`."""
        if not len(path.tids):
            return []
        model = self.pipeline.model
        segmentation = split_to_words(path.tids, model.transition_model)
        boundaries = segmentation.phone_boundaries
        is_stretched = np.diff(boundaries) * model.frame_shift_s > _MAX_PHONE_DURATION_S
        noise_index = self.lang.phones.names.index(SPOKEN_NOISE)
        is_stretched &= self.lang.phones.base_indices[segmentation.phones] != noise_index
        hop_boundaries = (boundaries * model.transition_model.subsampling_factor // FRAMES_PER_HOP).tolist()
        hops: list[int] = []
        for start_phone, end_phone in segmentation.word_phone_ranges.tolist():
            for phone_index in start_phone + np.flatnonzero(is_stretched[start_phone:end_phone]):
                hops += range(hop_boundaries[phone_index] + 1, hop_boundaries[phone_index + 1] - 1)
        return hops

    def _search_speech_runs(
        self, segment: AudioSegment, is_pause: np.ndarray, graph: DecodingGraph, has_filler: bool
    ) -> BestPath:
        """Return the best path of one search of `graph`. `is_pause` labels each hop of `segment`.

        With `has_filler`, the spoken-noise pdfs cost `_FILLER_COST_PER_S` per second more than the best pdf
        of each speech frame.
        """
        model = self.pipeline.model
        empty_path = BestPath(np.empty(0, np.int32), np.empty(0, np.int32))
        runs = extract_speech_runs(model.front_end.extractor, segment.samples, is_pause)
        if not runs.features:
            return empty_path
        beams = self.pipeline.beams._replace(lattice_beam=0.0)
        if has_filler:
            beams = beams._replace(beam=_ALIGNMENT_BEAM)
        filler_pdfs = self._find_filler_pdfs()
        filler_margin = _FILLER_COST_PER_S * model.frame_shift_s / beams.acoustic_scale
        search = BeamSearch.get_thread_local()
        search.init_decoding(graph, beams)
        (runs,) = transform_speech_runs(model.front_end, [runs], [""])
        for scores in iterate_utterance_scores(model, runs):
            if has_filler:
                filler_scores = scores.max(axis=1, keepdims=True) - filler_margin
                is_pause_score = scores[:, filler_pdfs] == PAUSE_SPEECH_SCORE
                scores[:, filler_pdfs] = np.where(is_pause_score, PAUSE_SPEECH_SCORE, filler_scores)
            search.advance_decoding(scores)
        return search.get_best_path() if search.has_active_tokens else empty_path
