"""Bootstrap confidence intervals of error rates and of their differences (Bisani and Ney, 2004)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hybrid.scoring.edit_distance import count_token_edits
from hybrid.scoring.wer import Transcripts, tokenize_sentence_pair

_REPLICATE_COUNT = 2000
_MIN_SPEAKERS = 10  # with fewer resampling units, percentile intervals are far too narrow


class ConfidenceInterval(NamedTuple):
    """An estimate and the bounds of its 95% interval, in percentage points."""

    estimate: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        """Whether zero lies outside the interval, so that a difference is significant."""
        return self.low > 0 or self.high < 0


class PairedBootstrap:
    """Draws the same bootstrap replicates of a data set for all `systems`.

    One speaker's errors are correlated, so whole speakers are resampled if `speakers`, which maps utterance
    ids to speaker ids, has at least `_MIN_SPEAKERS` speakers. Otherwise utterances are.

    Attributes:
        utterance_ids: The sorted ids of `references`.
        error_counts: The word errors, of shape (systems, utterances).
        reference_lengths: The reference words, in the same shape. They differ only through NIST's marks.
        resamples_speakers: Whether the resampling unit is the speaker.
    """

    def __init__(
        self,
        references: Transcripts,
        systems: Sequence[Transcripts],
        speakers: Mapping[str, str] | None = None,
    ) -> None:
        self.utterance_ids = sorted(references)
        self.error_counts = np.zeros((len(systems), len(references)), np.int64)
        self.reference_lengths = np.zeros_like(self.error_counts)
        for system_index, hypotheses in enumerate(systems):
            for index, utterance_id in enumerate(self.utterance_ids):
                reference, hypothesis = tokenize_sentence_pair(
                    references[utterance_id], hypotheses.get(utterance_id, ())
                )
                self.error_counts[system_index, index] = sum(count_token_edits(reference, hypothesis))
                self.reference_lengths[system_index, index] = len(reference)

        labels = [(speakers or {}).get(utterance_id, utterance_id) for utterance_id in self.utterance_ids]
        self.resamples_speakers = _MIN_SPEAKERS <= len(set(labels)) < len(labels)
        _, unit_indices = np.unique(
            labels if self.resamples_speakers else self.utterance_ids, return_inverse=True
        )
        unit_errors = np.array([np.bincount(unit_indices, row) for row in self.error_counts], np.int64)
        unit_lengths = np.array([np.bincount(unit_indices, row) for row in self.reference_lengths], np.int64)
        self._error_rates = _resample_error_rates(unit_errors, unit_lengths)

    def estimate_error_rate(self, system_index: int) -> ConfidenceInterval:
        """Return the WER of the system at `system_index`."""
        return _compute_interval(self._error_rates[:, system_index])

    def estimate_difference(self, baseline_index: int, candidate_index: int) -> ConfidenceInterval:
        """Return the WER of the system at `candidate_index` minus that of the one at `baseline_index`."""
        return _compute_interval(self._error_rates[:, candidate_index] - self._error_rates[:, baseline_index])


def _resample_error_rates(error_counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return percentages of shape (1 + replicates, systems), from two arrays of shape (systems, units).

    The first row has the observed error rates.
    """
    unit_count = error_counts.shape[1]
    rng = np.random.default_rng(0)
    multiplicities = np.ones(unit_count, np.int64)
    error_rates = []
    for _ in range(1 + _REPLICATE_COUNT):
        error_rates.append(100 * (error_counts @ multiplicities) / np.maximum(lengths @ multiplicities, 1))
        multiplicities = np.bincount(rng.integers(unit_count, size=unit_count), minlength=unit_count)
    return np.array(error_rates)


def _compute_interval(values: np.ndarray) -> ConfidenceInterval:
    """Return the observed `values[0]` with the percentile interval of the replicates after it."""
    low, high = np.percentile(values[1:], [2.5, 97.5]).tolist()
    return ConfidenceInterval(float(values[0]), low, high)
