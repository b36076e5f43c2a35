"""`hybrid score`: error rates of a hypothesis file against a reference file."""

import logging
import signal
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.corpus.datadir import KaldiTextTable
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.scoring.wer import ErrorRates, Transcripts

log = logging.getLogger(__name__)

ReferenceFileArgument = Annotated[Path, "the references, as 'id words' lines"]


def print_error_rates(
    ref_file: ReferenceFileArgument, hyp_file: Annotated[Path, "the hypotheses, as 'id words' lines"]
) -> None:
    """Print the WER, SER and CER of `hyp_file` against `ref_file`."""
    references = read_references(ref_file)
    hypotheses = read_hypotheses(hyp_file, references)
    # Python's handler would run only after the native alignment of a long transcript had returned.
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        error_rates = ErrorRates.from_transcripts(references.parse_transcripts(), hypotheses)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    print("\n".join(error_rates.format_lines()))


def read_references(path: Path) -> KaldiTextTable:
    """Read the reference file `path`, which must have at least one word."""
    references = KaldiTextTable(path)
    if not any(references.values.values()):
        raise FileError(path, None, "there are no words to score against. Expected 'id words' lines.")
    return references


def read_hypotheses(path: Path, references: KaldiTextTable) -> Transcripts:
    """Read the hypothesis file `path`, whose utterance ids must be in `references`.

    Logs a warning for missing hypotheses, and for words that differ only in case or punctuation.
    """
    table = KaldiTextTable(path)
    table.require_keys_in(references)
    missing_ids = references.values.keys() - table.values.keys()
    if missing_ids:
        log.warning(
            "%d utterances have no hypothesis and count as deleted, such as %s",
            len(missing_ids),
            min(missing_ids),
        )
    hypotheses = table.parse_transcripts()
    _warn_if_unnormalized(references.parse_transcripts(), hypotheses)
    return hypotheses


def _warn_if_unnormalized(references: Transcripts, hypotheses: Transcripts) -> None:
    """Warn about words of `references` that match a word of `hypotheses` only after normalization."""
    reference_words = {word for words in references.values() for word in words}
    normalizer = TextNormalizer({word for words in hypotheses.values() for word in words})
    mismatched_words = [
        word for word in reference_words if normalizer.find_word(word.strip(',.;:!?"')) not in (None, word)
    ]
    if mismatched_words:
        log.warning(
            "%d words, such as %s, differ only in case or punctuation. These count as errors. "
            "A decode directory's ref.txt has the normalized references.",
            len(mismatched_words),
            min(mismatched_words),
        )
