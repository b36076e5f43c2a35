"""NIST's marks in reference transcripts: alternatives, optional words and ignored segments.

`{ want to / wanna }` lists alternatives, in which `@` is no word. `(uh)` and `%hesitation` may be deleted
without an error. An utterance that consists of IGNORE_TIME_SEGMENT_IN_SCORING is not scored.
"""

from collections.abc import Sequence

from hybrid.corpus.special_tokens import UNKNOWN_WORD

IGNORED_SEGMENT = "IGNORE_TIME_SEGMENT_IN_SCORING"

type Alternatives = list[tuple[str, ...]]


def is_ignored_segment(words: Sequence[str]) -> bool:
    """Return whether the transcript `words` excludes its utterance from scoring and training."""
    return len(words) == 1 and words[0].upper() == IGNORED_SEGMENT


def is_optional_word(word: str) -> bool:
    """Return whether `word` is in parentheses, or is a hesitation such as `%hesitation`."""
    is_parenthesized = len(word) > 2 and word[0] == "(" and word[-1] == ")"
    return is_parenthesized or (word[:1] == "%" and word[1:].isalpha() and word.isascii())


def has_nist_marks(words: Sequence[str]) -> bool:
    """Return whether `words` has alternatives or optional words."""
    text = "".join(words)
    return any(character in text for character in "{(%") and (
        "{" in words or any(map(is_optional_word, words))
    )


def parse_alternatives(words: Sequence[str]) -> list[Alternatives]:
    """Return the alternative word sequences at each position of `words`. A plain word has one alternative."""
    positions: list[Alternatives] = []
    index = 0
    while index < len(words):
        if words[index] == "{" and "}" in words[index:]:
            end = words.index("}", index)
            alternatives = " ".join(["", *words[index + 1 : end], ""]).split(" / ")
            positions.append([tuple(word for word in text.split() if word != "@") for text in alternatives])
            index = end + 1
        else:
            positions.append([(words[index],)])
            index += 1
    return positions


def to_training_words(words: tuple[str, ...]) -> tuple[str, ...]:
    """Return `words` with the first of each set of alternatives, and optional words as the unknown word."""
    if not has_nist_marks(words):
        return words
    first_words = (word for alternatives in parse_alternatives(words) for word in alternatives[0])
    return tuple(UNKNOWN_WORD if is_optional_word(word) else word for word in first_words)
