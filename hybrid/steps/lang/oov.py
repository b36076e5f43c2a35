"""Out-of-vocabulary (OOV) statistics of transcripts against a lexicon, lang or LM."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from hybrid.core.serialization import load_header
from hybrid.corpus.nist_marks import is_ignored_segment, is_optional_word, parse_alternatives
from hybrid.corpus.text_normalization import is_nonspeech_token
from hybrid.corpus.utterance import Utterance
from hybrid.kaldi.dict_directory import read_pronunciations

MAX_OOV_RATE = 0.3  # a higher rate in the training transcripts is an error


def read_vocabulary(path: Path) -> list[str]:
    """Return the words of the lang directory, compiled LM, Kaldi dict directory or lexicon at `path`."""
    for header_name in ("lang.json", "lm.json"):
        if (path / header_name).exists():
            return load_header(path / header_name)["words"]
    return [entry.word for entry in read_pronunciations(path)]


class OovStatistics:
    """The word counts of the transcripts of `utterances`, and their OOV rate against `vocabulary`.

    Non-speech tokens, optional words and ignored segments do not count toward the OOV rate. Of NIST
    alternatives, the one with the fewest OOVs counts. `vocabulary_name` is for the message.

    Attributes:
        word_counts: The number of occurrences of each token.
        oov_counts: The number of occurrences of each OOV word.
        oov_rate: The fraction of running words that are OOV.
    """

    def __init__(
        self,
        utterances: Iterable[Utterance],
        vocabulary: Container[str],
        vocabulary_name: str = "the lexicon",
    ) -> None:
        self._vocabulary_name = vocabulary_name
        self.word_counts: Counter[str] = Counter()
        scored_counts: Counter[str] = Counter()
        for utterance in utterances:
            words = utterance.words or ()
            self.word_counts.update(words)
            if not is_ignored_segment(words):
                scored_counts.update(_choose_alternatives(words, vocabulary) if "{" in words else words)
        required_counts = {word: count for word, count in scored_counts.items() if _is_required_word(word)}
        self.oov_counts = Counter(
            {word: count for word, count in required_counts.items() if word not in vocabulary}
        )
        self.oov_rate = self.oov_counts.total() / max(sum(required_counts.values()), 1)

    def __str__(self) -> str:
        frequent_words = " ".join(word for word, _ in self.oov_counts.most_common(8))
        return (
            f"{self.oov_rate:.1%} of the words are not in {self._vocabulary_name}; "
            f"the most frequent OOVs are: {frequent_words}."
        )


def compute_graph_oov_statistics(utterances: Iterable[Utterance], graph_directory: Path) -> OovStatistics:
    """Return the OOV statistics against the words that are in both the lang and the LM of `graph_directory`.

    If the directory has no LM, only the lang counts.
    """
    vocabulary = set(read_vocabulary(graph_directory))
    if not (graph_directory / "lm.json").exists():
        return OovStatistics(utterances, vocabulary)
    vocabulary &= set(load_header(graph_directory / "lm.json")["words"])
    return OovStatistics(utterances, vocabulary, "the lexicon or not in the LM")


def _is_required_word(word: str) -> bool:
    """Return whether a correct hypothesis must contain the reference token `word`."""
    return not (is_nonspeech_token(word) or is_optional_word(word))


def _choose_alternatives(words: Sequence[str], vocabulary: Container[str]) -> Iterator[str]:
    """Yield `words`, with each set of NIST alternatives replaced by the one with the fewest OOVs."""

    def count_oovs(alternative: tuple[str, ...]) -> int:
        return sum(_is_required_word(word) and word not in vocabulary for word in alternative)

    for alternatives in parse_alternatives(words):
        yield from min(alternatives, key=count_oovs)
