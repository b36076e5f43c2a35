"""WER and paired comparisons for transcripts in the forms that Python callers have."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from hybrid.core.errors import HybridError
from hybrid.core.text_io import split_words
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.scoring.bootstrap import ConfidenceInterval, PairedBootstrap
from hybrid.scoring.wer import ErrorRates, Transcripts

type Sentence = str | Sequence[str]
type Sentences = Mapping[str, Sentence] | Sequence[Sentence]


class PairedComparison(NamedTuple):
    """The WERs of two systems and `candidate - baseline`, in percent, each with its 95% interval."""

    baseline: ConfidenceInterval
    candidate: ConfidenceInterval
    difference: ConfidenceInterval


def read_transcripts(path: str | Path) -> dict[str, tuple[str, ...]]:
    """Return the words by utterance id from a file of `id word ...` lines, such as `text` or `hyp.txt`."""
    return KaldiTextTable(Path(path)).parse_transcripts()


def compute_wer(references: Sentences, hypotheses: Sentences) -> ErrorRates:
    """Return the word and character error rates of `hypotheses`, comparing words as they are written.

    Both are mappings by utterance id, or both are lists in one order. A sentence is a string or a sequence
    of words. A reference without a hypothesis counts as deleted.
    """
    return ErrorRates.from_transcripts(*_to_transcripts(references, hypotheses))


def compare_systems(
    references: Sentences,
    baseline: Sentences,
    candidate: Sentences,
    speakers: Mapping[str, str] | None = None,
) -> PairedComparison:
    """Return the WERs of the hypotheses `baseline` and `candidate`, and a paired bootstrap of the difference.

    The transcripts take the forms that `compute_wer` does. `speakers` maps utterance ids to speaker ids; with
    at least 10 of them, whole speakers are resampled.
    """
    reference_transcripts, baseline_transcripts = _to_transcripts(references, baseline)
    _, candidate_transcripts = _to_transcripts(references, candidate)
    bootstrap = PairedBootstrap(
        reference_transcripts, [baseline_transcripts, candidate_transcripts], speakers
    )
    return PairedComparison(
        bootstrap.estimate_error_rate(0),
        bootstrap.estimate_error_rate(1),
        bootstrap.estimate_difference(0, 1),
    )


def _to_transcripts(references: Sentences, hypotheses: Sentences) -> tuple[Transcripts, Transcripts]:
    """Return both arguments as word sequences by utterance id, after checking that they correspond."""
    if isinstance(references, str) or isinstance(hypotheses, str):
        raise HybridError("references or hypotheses is a str. Pass lists of sentences, or mappings by id.")
    is_mapping = isinstance(references, Mapping)
    if is_mapping != isinstance(hypotheses, Mapping) or not (
        is_mapping or len(references) == len(hypotheses)
    ):
        raise HybridError(
            f"references is a {type(references).__name__} of {len(references)} sentences, and hypotheses a "
            f"{type(hypotheses).__name__} of {len(hypotheses)}. Pass two mappings, or two equally long lists."
        )
    reference_transcripts = _split_sentences(references)
    hypothesis_transcripts = _split_sentences(hypotheses)
    if not any(reference_transcripts.values()):
        raise HybridError("references has no words, so an error rate is undefined.")
    if unknown_ids := hypothesis_transcripts.keys() - reference_transcripts.keys():
        raise HybridError(f"the hypothesis id '{min(unknown_ids)}' is not in references.")
    return reference_transcripts, hypothesis_transcripts


def _split_sentences(sentences: Sentences) -> Transcripts:
    items = sentences.items() if isinstance(sentences, Mapping) else enumerate(sentences)
    return {
        str(key): split_words(sentence) if isinstance(sentence, str) else sentence for key, sentence in items
    }
