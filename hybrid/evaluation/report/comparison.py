"""Comparison of several systems' hypotheses on one data set. page.html reads these classes by attribute."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hybrid.evaluation.report.robustness_table import RobustnessTable
from hybrid.scoring.bootstrap import PairedBootstrap
from hybrid.scoring.error_analysis import align_word_pairs
from hybrid.scoring.wer import ErrorRates, Transcripts

_MAX_SPEAKERS = 30
_MAX_CONFUSIONS = 15
_MAX_WORST_UTTERANCES = 5
_DURATION_BIN_EDGES_S = (2, 4, 8, 16)


@dataclass(frozen=True)
class SystemResult:
    """One system's hypotheses. The optional fields are empty if they come from a plain text file.

    Attributes:
        metadata: The system's entry in results.json.
        learning_curves: The loss per epoch, under the keys `train` and `dev`.
        error_analysis: The contents of causes.json.
        robustness_table: The result of `hybrid robustness`.
    """

    name: str
    hypotheses: Transcripts
    metadata: Mapping[str, Any] = field(default_factory=dict)
    learning_curves: Mapping[str, list[float]] = field(default_factory=dict)
    error_analysis: Mapping[str, Any] = field(default_factory=dict)
    robustness_table: RobustnessTable | None = None

    @property
    def family(self) -> str:
        """The model family (`gmm`, `hybrid` or `end_to_end`), or "" if it is unknown."""
        return self.metadata.get("family", "")


class GroupErrorRates(NamedTuple):
    """The error rates, in percent, on a group of utterances: one for each of `detailed_indices`."""

    name: str
    word_count: int
    error_rates: list[float]


@dataclass(frozen=True)
class SystemComparison:
    """The statistics that the report shows for one data set.

    Attributes:
        name: The name of the data set.
        detailed_indices: The indices of the `systems` that get error breakdowns. The first is the baseline.
        speakers: The speaker of each utterance id, where known.
        durations_s: The duration of each utterance id, where known.
    """

    name: str
    references: Transcripts
    systems: Sequence[SystemResult]
    detailed_indices: Sequence[int]
    speakers: Mapping[str, str] = field(default_factory=dict)
    durations_s: Mapping[str, float] = field(default_factory=dict)

    @cached_property
    def error_rates(self) -> list[ErrorRates]:
        """The error rates of each system."""
        return [ErrorRates.from_transcripts(self.references, system.hypotheses) for system in self.systems]

    @cached_property
    def bootstrap(self) -> PairedBootstrap:
        """The paired bootstrap over all systems."""
        return PairedBootstrap(self.references, [system.hypotheses for system in self.systems], self.speakers)

    @property
    def metric_name(self) -> str:
        """The name of the main metric: CER if the references are mostly Han, and otherwise WER."""
        return "CER" if self.error_rates[0].is_mostly_unspaced else "WER"

    def compute_speaker_error_rates(self) -> list[GroupErrorRates]:
        """Return the error rates of up to `_MAX_SPEAKERS` speakers, by decreasing baseline error rate."""
        groups = self._compute_group_error_rates(self.speakers)
        return sorted(groups, key=lambda group: -group.error_rates[0])[:_MAX_SPEAKERS]

    def compute_duration_error_rates(self) -> list[GroupErrorRates]:
        """Return the error rates of each non-empty duration bin, from the shortest."""
        bin_names = [f"{low} to {high} s" for low, high in pairwise((0, *_DURATION_BIN_EDGES_S))]
        bin_names.append(f"{_DURATION_BIN_EDGES_S[-1]} s or more")
        utterance_to_bin = {
            utterance_id: bin_names[np.digitize(duration_s, _DURATION_BIN_EDGES_S)]
            for utterance_id, duration_s in self.durations_s.items()
        }
        groups = self._compute_group_error_rates(utterance_to_bin)
        return sorted(groups, key=lambda group: bin_names.index(group.name))

    def _compute_group_error_rates(self, utterance_to_group: Mapping[str, str]) -> list[GroupErrorRates]:
        """Return the error rates of each group in `utterance_to_group` that has reference words."""
        bootstrap = self.bootstrap
        labels = [utterance_to_group.get(utterance_id, "") for utterance_id in bootstrap.utterance_ids]
        names, group_ids = np.unique(labels, return_inverse=True)
        word_counts = np.bincount(group_ids, bootstrap.reference_lengths[self.detailed_indices[0]])
        error_counts = np.column_stack(
            [np.bincount(group_ids, bootstrap.error_counts[index]) for index in self.detailed_indices]
        )
        return [
            GroupErrorRates(name, int(word_count), (100 * group_errors / word_count).tolist())
            for name, word_count, group_errors in zip(names.tolist(), word_counts, error_counts, strict=True)
            if name and word_count
        ]

    def _align_utterance(self, system_index: int, utterance_id: str) -> list[tuple[str, str]]:
        hypothesis = self.systems[system_index].hypotheses.get(utterance_id, ())
        return align_word_pairs(self.references[utterance_id], hypothesis)

    def count_top_confusions(self, system_index: int) -> list[tuple[tuple[str, str], int]]:
        """Return the `_MAX_CONFUSIONS` most frequent errors of the system at `system_index`.

        Each is a (reference word, hypothesis word) pair with its count.
        """
        confusion_counts = Counter(
            (reference_word, hypothesis_word)
            for utterance_id in self.bootstrap.utterance_ids
            for reference_word, hypothesis_word in self._align_utterance(system_index, utterance_id)
            if reference_word != hypothesis_word
        )
        return confusion_counts.most_common(_MAX_CONFUSIONS)

    def align_worst_utterances(self, system_index: int) -> dict[str, list[tuple[str, str]]]:
        """Return the word alignments of the system at `system_index`, by utterance id.

        Only the `_MAX_WORST_UTTERANCES` utterances with the highest nonzero error counts are included.
        """
        error_counts = self.bootstrap.error_counts[system_index]
        worst_indices = np.argsort(-error_counts, kind="stable")[:_MAX_WORST_UTTERANCES]
        worst_ids = [self.bootstrap.utterance_ids[index] for index in worst_indices if error_counts[index]]
        return {utterance_id: self._align_utterance(system_index, utterance_id) for utterance_id in worst_ids}

    def group_errors_by_cause(self, system_index: int) -> dict[str, tuple[float, list[Mapping[str, Any]]]]:
        """Map each cause to its percentage of the analyzed errors and its error spans, shortest first."""
        spans = self.systems[system_index].error_analysis.get("findings", [])
        spans_by_cause: dict[str, list[Mapping[str, Any]]] = {}
        for span in sorted(spans, key=lambda span: span["errors"]):
            spans_by_cause.setdefault(span["cause"], []).append(span)
        total_errors = sum(span["errors"] for span in spans)
        return {
            cause: (100 * sum(span["errors"] for span in cause_spans) / total_errors, cause_spans)
            for cause, cause_spans in spans_by_cause.items()
        }
