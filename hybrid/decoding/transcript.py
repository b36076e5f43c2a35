"""Recognition results. Times are in seconds from the start of the recording."""

from dataclasses import dataclass

from hybrid.corpus.unspaced_scripts import join_words


@dataclass(frozen=True)
class Word:
    """A recognized word with its time span and its confidence in [0, 1]."""

    word: str
    start_s: float
    end_s: float
    confidence: float


@dataclass(frozen=True)
class Alternative:
    """An n-best hypothesis of a segment, with its posterior probability.

    Its `words` have the times of its best path, and `probability` as their confidence.
    """

    text: str
    probability: float
    words: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Segment:
    """The result for an audio segment that was decoded as one utterance.

    Attributes:
        alternatives: The n-best hypotheses, most probable first. Empty unless `nbest` was given.
        rejected: Whether the speech matched none of the phrases that the recognizer is restricted to.
    """

    start_s: float
    end_s: float
    words: tuple[Word, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    rejected: bool = False

    @property
    def text(self) -> str:
        """The words of the segment as one string."""
        return join_words(word.word for word in self.words)


@dataclass(frozen=True)
class Transcript:
    """The result for a whole recording: its segments in time order."""

    segments: tuple[Segment, ...]

    @property
    def words(self) -> list[Word]:
        """The words of all segments."""
        return [word for segment in self.segments for word in segment.words]

    @property
    def text(self) -> str:
        """The words of all segments as one string."""
        return join_words(word.word for word in self.words)

    def __str__(self) -> str:
        return self.text
