"""Attribution of recognition errors to the lexicon, segmentation, search, LM or acoustic model."""

import itertools
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple

import numpy as np

from hybrid.scoring.edit_distance import align_tokens
from hybrid.scoring.wer import count_edits, tokenize_sentence_pair

ErrorCause = Literal["lexicon", "segmentation", "search", "lm", "acoustics"]
Words = tuple[str, ...]

_COST_TOLERANCE = 0.1  # graph costs differ slightly from LM costs, because the graph breaks homophone ties
_EDGE_FRAME_COUNT = 3
_SPEECH_THRESHOLD_FRACTION = 0.6  # of the range between an utterance's 5th and 90th energy percentiles


class PathCosts(NamedTuple):
    """The costs of a sentence's forced alignment, under the scales used in decoding. Lower is better."""

    acoustic: float
    graph: float


class ErrorSpan(NamedTuple):
    """A maximal run of consecutive errors in the alignment of a hypothesis to its reference.

    Attributes:
        reference: The span's reference words.
        hypothesis: The span's hypothesis words.
        corrected_hypothesis: The complete hypothesis with only this span corrected.
        touches_edges: Whether the span is at the start, and whether it is at the end, of the utterance.
    """

    reference: Words
    hypothesis: Words
    corrected_hypothesis: Words
    touches_edges: tuple[bool, bool]


class ErrorAttribution(NamedTuple):
    """The likely cause of one error span. The field names are keys in causes.json.

    Attributes:
        errors: The span's edit distance.
        said: The span's reference words.
        heard: The span's hypothesis words.
    """

    cause: ErrorCause
    errors: int
    said: Words
    heard: Words


class AttributionInputs(NamedTuple):
    """The information about a system and an utterance that `attribute_errors` needs.

    Attributes:
        vocabulary: The words in the decoding graph.
        truncated_edges: The result of `detect_truncated_edges`.
        compute_costs: Force-aligns a sentence. It is called repeatedly with equal arguments.
        best_path_words: The lattice's best path, which can differ from an MBR hypothesis.
    """

    vocabulary: Container[str]
    truncated_edges: tuple[bool, bool]
    compute_costs: Callable[[Words], PathCosts]
    best_path_words: Words


def align_word_pairs(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str, str]]:
    """Return the Levenshtein alignment as (reference word, hypothesis word) pairs, with "" for epsilon."""
    return align_tokens(*tokenize_sentence_pair(reference, hypothesis))


def find_error_spans(reference: Words, hypothesis: Words) -> list[ErrorSpan]:
    """Return the error spans of `hypothesis`, except mere differences of spacing in unspaced scripts."""
    pairs = align_tokens(reference, hypothesis)
    runs = [
        (is_match, list(run)) for is_match, run in itertools.groupby(pairs, lambda pair: pair[0] == pair[1])
    ]
    spans = []
    start = 0
    for run_index, (is_match, run) in enumerate(runs):
        reference_words = tuple(word for word, _ in run if word)
        hypothesis_words = tuple(word for _, word in run if word)
        stop = start + len(hypothesis_words)
        if not is_match and any(count_edits(reference_words, hypothesis_words)):
            corrected_hypothesis = hypothesis[:start] + reference_words + hypothesis[stop:]
            touches_edges = (run_index == 0, run_index == len(runs) - 1)
            spans.append(ErrorSpan(reference_words, hypothesis_words, corrected_hypothesis, touches_edges))
        start = stop
    return spans


def detect_truncated_edges(log_energies: np.ndarray) -> tuple[bool, bool]:
    """Return whether an utterance starts, and whether it ends, during speech. `log_energies` is (time,)."""
    silence_level, speech_level = np.percentile(log_energies, [5, 90])
    threshold = silence_level + _SPEECH_THRESHOLD_FRACTION * (speech_level - silence_level)
    is_start_truncated = log_energies[:_EDGE_FRAME_COUNT].mean() > threshold
    is_end_truncated = log_energies[-_EDGE_FRAME_COUNT:].mean() > threshold
    return is_start_truncated, is_end_truncated


def attribute_errors(
    reference: Words, hypothesis: Words, inputs: AttributionInputs
) -> list[ErrorAttribution]:
    """Return the likely cause of each error span of `hypothesis`.

    Each span is corrected separately, and the change in costs shows which model prefers the error.
    """

    def compute_min_cost(*sentences: Words) -> float:
        return min(sum(inputs.compute_costs(words)) for words in sentences)

    search_error_threshold = compute_min_cost(hypothesis, inputs.best_path_words) - _COST_TOLERANCE

    def classify_span(span: ErrorSpan) -> ErrorCause:
        if not all(word in inputs.vocabulary for word in span.reference):
            return "lexicon"
        if compute_min_cost(span.corrected_hypothesis, reference) < search_error_threshold:
            return "search"
        for touches_edge, is_truncated in zip(span.touches_edges, inputs.truncated_edges, strict=True):
            if touches_edge and is_truncated:
                return "segmentation"
        corrected_cost = inputs.compute_costs(span.corrected_hypothesis).acoustic
        hypothesis_cost = inputs.compute_costs(hypothesis).acoustic
        return "lm" if corrected_cost <= hypothesis_cost + _COST_TOLERANCE else "acoustics"

    attributions = []
    for span in find_error_spans(reference, hypothesis):
        error_count = sum(count_edits(span.reference, span.hypothesis))
        attributions.append(
            ErrorAttribution(classify_span(span), error_count, span.reference, span.hypothesis)
        )
    return attributions
