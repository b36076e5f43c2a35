"""Word, sentence and character error rates, counted as by Kaldi's compute-wer.

Each character of an unspaced script counts as a word, so spaces between them make no difference. NIST's
marks in a reference keep their meaning.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from hybrid.corpus.nist_marks import has_nist_marks, is_ignored_segment
from hybrid.corpus.text_normalization import is_nonspeech_token
from hybrid.corpus.unspaced_scripts import is_mostly_unspaced, split_unspaced_characters
from hybrid.scoring.edit_distance import EditCounts, count_token_edits

Transcripts = Mapping[str, Sequence[str]]  # the words of each utterance id


def resolve_sentence_pair(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return `reference` without NIST's marks, and `hypothesis`. Both are empty for an ignored segment."""
    if is_ignored_segment(reference):
        return (), ()
    if has_nist_marks(reference):
        from hybrid.scoring.reference_choice import resolve_reference  # imports NumPy

        return resolve_reference(reference, hypothesis), hypothesis
    return reference, hypothesis


def tokenize_sentence_pair(
    reference: Sequence[str], hypothesis: Sequence[str]
) -> tuple[Sequence[str], Sequence[str]]:
    """Return the tokens of `reference` and `hypothesis` that WER compares."""
    reference, hypothesis = resolve_sentence_pair(reference, hypothesis)
    return split_unspaced_characters(reference), split_unspaced_characters(hypothesis)


def count_edits(reference: Sequence[str], hypothesis: Sequence[str]) -> EditCounts:
    """Return the word insertions, deletions and substitutions of `hypothesis` against `reference`."""
    return count_token_edits(*tokenize_sentence_pair(reference, hypothesis))


def _split_characters(words: Sequence[str]) -> Sequence[str]:
    """Return the characters of `words`, without spaces. A non-speech token such as `[noise]` is one unit."""
    return [unit for word in words for unit in ([word] if is_nonspeech_token(word) else word)]


@dataclass(frozen=True)
class ErrorCounts:
    """Edit counts summed over a data set.

    Attributes:
        reference_length: The number of reference tokens.
        sentence_errors: The number of utterances with at least one error.
    """

    insertions: int
    deletions: int
    substitutions: int
    reference_length: int
    sentence_errors: int
    sentence_count: int

    @classmethod
    def from_transcripts(
        cls,
        references: Transcripts,
        hypotheses: Transcripts,
        tokenize: Callable[[Sequence[str]], Sequence[str]] = split_unspaced_characters,
    ) -> Self:
        """Count the errors in the tokens that `tokenize` makes of each sentence, by default its words.

        A reference without a hypothesis counts as deleted.
        """
        edits = []
        reference_length = 0
        for utterance_id, words in references.items():
            if not is_ignored_segment(words):
                sentence_pair = resolve_sentence_pair(words, hypotheses.get(utterance_id, ()))
                reference, hypothesis = map(tokenize, sentence_pair)
                edits.append(count_token_edits(reference, hypothesis))
                reference_length += len(reference)
        return cls(
            insertions=sum(edit.insertions for edit in edits),
            deletions=sum(edit.deletions for edit in edits),
            substitutions=sum(edit.substitutions for edit in edits),
            reference_length=reference_length,
            sentence_errors=sum(map(any, edits)),
            sentence_count=len(edits),
        )

    @property
    def errors(self) -> int:
        """The total edit distance."""
        return self.insertions + self.deletions + self.substitutions

    @property
    def error_rate(self) -> float:
        """The errors per reference token, in percent."""
        return 100 * self.errors / max(self.reference_length, 1)

    @property
    def sentence_error_rate(self) -> float:
        """The percentage of utterances with an error."""
        return 100 * self.sentence_errors / max(self.sentence_count, 1)

    def format_line(self, metric_name: str) -> str:
        """Return Kaldi's `%WER` line, with `metric_name` in place of WER."""
        edits = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%{metric_name} {self.error_rate:.2f} [ {self.errors} / {self.reference_length}, {edits} ]"


@dataclass(frozen=True)
class ErrorRates:
    """The word and character errors of one system on one data set.

    Attributes:
        words: The word errors.
        characters: The character errors, without spaces.
        is_mostly_unspaced: Whether most reference tokens are characters, so that the WER is in effect a CER.
    """

    words: ErrorCounts
    characters: ErrorCounts
    is_mostly_unspaced: bool

    @classmethod
    def from_transcripts(cls, references: Transcripts, hypotheses: Transcripts) -> Self:
        """Score `hypotheses` against `references`. A reference without a hypothesis counts as deleted."""
        return cls(
            ErrorCounts.from_transcripts(references, hypotheses),
            ErrorCounts.from_transcripts(references, hypotheses, _split_characters),
            is_mostly_unspaced(references.values()),
        )

    @property
    def wer(self) -> float:
        """The word error rate, in percent."""
        return self.words.error_rate

    @property
    def cer(self) -> float:
        """The character error rate, in percent."""
        return self.characters.error_rate

    def to_dict(self) -> dict[str, str | float]:
        """Return the `score` entry of result.json."""
        return {
            "unit": "char" if self.is_mostly_unspaced else "word",
            "errors": self.words.errors,
            "words": self.words.reference_length,
            "wer": round(self.wer, 2),
            "cer": round(self.cer, 2),
            "ser": round(self.words.sentence_error_rate, 2),
            "insertions": self.words.insertions,
            "deletions": self.words.deletions,
            "substitutions": self.words.substitutions,
        }

    def format_lines(self) -> list[str]:
        """Return the `%WER`, `%SER` and `%CER` lines."""
        words = self.words
        ser_line = (
            f"%SER {words.sentence_error_rate:.2f} [ {words.sentence_errors} / {words.sentence_count} ]"
        )
        return [words.format_line("WER"), ser_line, self.characters.format_line("CER")]
