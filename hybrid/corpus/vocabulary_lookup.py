"""Finding the vocabulary's form of a word that is written in another case or Unicode variant."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property

# Typographic apostrophes and hyphens become ASCII.
PUNCTUATION_TRANSLATION = str.maketrans("\u2018\u2019\u02bc\u00b4\u2010\u2011\u05be", "''''---")

_TURKIC_LOWERCASE = str.maketrans("I\u0130", "\u0131i")
_TURKIC_UPPERCASE = str.maketrans("i", "\u0130")
# Letters that keyboards and orthographies interchange: Arabic and Persian yeh, kaf and heh, alef with or
# without hamza, Cyrillic io, Romanian cedillas, the okina and the geresh.
_LETTER_VARIANTS = str.maketrans(
    "\u064a\u0649\u0643\u0629\u0622\u0623\u0625\u0671\u0451\u015f\u0163\u02bb`\u05f3",
    "\u06cc\u06cc\u06a9\u0647\u0627\u0627\u0627\u0627\u0435\u0219\u021b'''",
)
# Hebrew points, Arabic vowel marks and the tatweel, which writers add or omit at will.
_OPTIONAL_MARKS = frozenset(
    map(chr, [*range(0x591, 0x5BE), *range(0x5BF, 0x5C8), *range(0x64B, 0x653), 0x640, 0x670])
)
_ACCENTS = frozenset(map(chr, range(0x300, 0x370)))
_LIGATURES = {"\u0153": "oe", "\u00e6": "ae"}


class VocabularyLookup:
    """Looks words up in `vocabulary` with the minimal change: first in case, then in optional spelling.

    Args:
        vocabulary: The known words.
        sample_text: Text in the same language. It shows the case rules if `vocabulary` is empty.
    """

    def __init__(self, vocabulary: Collection[str], sample_text: str = "") -> None:
        self.words = set(vocabulary)
        text = "".join(vocabulary) or sample_text
        self._is_ascii = text.isascii()
        self._alphabet = set(text)
        self._is_turkic = not self._alphabet.isdisjoint("\u0131\u0130")

    def to_lowercase(self, word: str) -> str:
        """Return `word` in lowercase, with the dotted and dotless i of Turkish if the language has them."""
        return (word.translate(_TURKIC_LOWERCASE) if self._is_turkic else word.replace("\u0130", "i")).lower()

    def to_uppercase(self, word: str) -> str:
        """Return `word` in uppercase, by the same rules as `to_lowercase`."""
        return (word.translate(_TURKIC_UPPERCASE) if self._is_turkic else word).upper()

    def find_word(self, word: str) -> str | None:
        """Return the vocabulary's form of `word`, or None if it has none or several are equally close."""
        if word in self.words:
            return word
        if case_variant := self.find_case_variant(word):
            return case_variant
        if self._is_ascii and word.isascii():
            return None
        matches = self._words_by_loose_key.get(self._make_loose_key(word), [])
        if len({self._make_case_key(match) for match in matches}) == 1:
            return matches[-1]
        if self._is_turkic and word.startswith("I"):  # foreign names keep the undotted capital
            return self.find_case_variant("i" + word[1:]) if word[1:].islower() else None
        return None

    def find_case_variant(self, word: str) -> str | None:
        """Return a known word, preferably lowercase, that differs from `word` in case or Unicode form."""
        matches = self._words_by_case_key.get(self._make_case_key(word))
        return matches[-1] if matches else None

    @cached_property
    def _words_by_case_key(self) -> dict[str, list[str]]:
        return self._group_words(self._make_case_key)

    @cached_property
    def _words_by_loose_key(self) -> dict[str, list[str]]:
        return self._group_words(self._make_loose_key)

    @cached_property
    def _accents(self) -> frozenset[str]:
        """The combining accents that the vocabulary uses, and that therefore distinguish its words."""
        return _ACCENTS.intersection(unicodedata.normalize("NFD", "".join(self._alphabet)))

    def _group_words(self, make_key: Callable[[str], str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for word in sorted(self.words):
            groups[make_key(word)].append(word)
        return groups

    def _make_case_key(self, word: str) -> str:
        if not word.isascii():
            word = unicodedata.normalize("NFKC", word.translate(PUNCTUATION_TRANSLATION))
        return self.to_lowercase(word)

    def _make_loose_key(self, word: str) -> str:
        """Return the case key without joiners, optional marks, unused accents or variant letters."""
        key = self._make_case_key(word).casefold().translate(_LETTER_VARIANTS)
        if key.isascii():
            return key
        return "".join(
            _LIGATURES.get(character, character)
            for character in unicodedata.normalize("NFD", key)
            if not self._is_ignorable(character)
        )

    def _is_ignorable(self, character: str) -> bool:
        if character in _ACCENTS:
            return character not in self._accents
        return character in _OPTIONAL_MARKS or unicodedata.category(character) == "Cf"
