"""Normalizing transcripts to a vocabulary, with the minimal change that gives its words."""

import functools
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from hybrid.core.errors import HybridError
from hybrid.corpus.nist_marks import IGNORED_SEGMENT, is_ignored_segment, is_optional_word
from hybrid.corpus.transcript_markup import ALTERNATION_PATTERN, join_annotations, remove_labels_and_times
from hybrid.corpus.unspaced_scripts import HAN_RANGES, HAN_RUN_PATTERN, UNSPACED_RUN_PATTERN
from hybrid.corpus.utterance import Utterance
from hybrid.corpus.vocabulary_lookup import PUNCTUATION_TRANSLATION, VocabularyLookup
from hybrid.corpus.word_segmentation import segment_run

_HAN_TOKEN_PATTERN = re.compile(f"[{HAN_RANGES}]|[^{HAN_RANGES}]+")
_NUMBER_PATTERN = re.compile(r"-?\.?\d")
_PLAIN_TEXT_PATTERN = re.compile(r"[\w' ]*")
_EDGE_PUNCTUATION = "'-."
_WORD_INTERNAL_PUNCTUATION = _EDGE_PUNCTUATION + "\u00b7\u05f3\u05f4"  # Catalan's middle dot; Hebrew's geresh
_NUMBER_PUNCTUATION = ",:/\u066b\u066c"
_SPOKEN_SYMBOLS = "#%&@"  # Unicode classifies these as punctuation, but they are pronounced
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and Indic scripts
_ZERO_WIDTH_SPACE = "\u200b"
_UNDECOMPOSED_LETTERS = "\u0e33\u0eb3\u0edc\u0edd"  # Thai and Lao letters that NFKC would split
_ENGLISH_CLITICS = ("s", "d", "t", "m", "ll", "re", "ve")
_MAX_UNSPACED_WORD_LENGTH = 24
_MAX_COMPOUND_LENGTH = 60
_WORD_CACHE_SIZE = 1 << 16


def split_han_characters(words: Sequence[str]) -> Sequence[str]:
    """Split `words` into single Han characters, and the words of other scripts."""
    if not HAN_RUN_PATTERN.search("".join(words)):
        return words
    return [token for word in words for token in _HAN_TOKEN_PATTERN.findall(word)]


def is_mostly_han(sentences: Iterable[Sequence[str]]) -> bool:
    """Return whether more than half of the tokens of `sentences` are Han characters."""
    tokens = [token for words in sentences for token in split_han_characters(words)]
    han_count = sum(1 for token in tokens if HAN_RUN_PATTERN.match(token))
    return 2 * han_count > len(tokens)


def is_nonspeech_token(word: str) -> bool:
    """Return whether `word` is a tag such as `<unk>`, `[noise]`, `{breath}`, `(cough)` or `!SIL`."""
    return word[:1] + word[-1:] in ("<>", "[]", "{}") or word == "!SIL" or is_optional_word(word)


class TextNormalizer:
    """Normalizes transcripts to a vocabulary.

    A word in the vocabulary is unchanged. Any other word is modified only as far as needed to find it there.
    Annotations and NIST's marks are kept as single tokens, and speaker labels are removed.

    Args:
        vocabulary: The known words.
        sample_words: Words that determine the default letter case if `vocabulary` is empty.

    Attributes:
        to_default_case: Converts a word to the majority case, which OOV words take.
    """

    def __init__(self, vocabulary: Collection[str] = (), sample_words: Iterable[str] = ()) -> None:
        _require_word_collection(vocabulary, "vocabulary")
        _require_word_collection(sample_words, "sample_words")
        words = vocabulary or list(sample_words)
        self._lookup = VocabularyLookup(vocabulary, "" if vocabulary else "".join(words))
        uppercase_margin = sum(
            word.isupper() - word.islower() for word in words if not is_nonspeech_token(word)
        )
        self.to_default_case = (
            self._lookup.to_uppercase if uppercase_margin > 0 else self._lookup.to_lowercase
        )
        self._normalize_token_cached = functools.lru_cache(_WORD_CACHE_SIZE)(
            lambda token: tuple(self._normalize_token(token))
        )

    def find_word(self, word: str) -> str | None:
        """Return the vocabulary's form of `word`, ignoring letter case and optional spelling, or None."""
        return self._lookup.find_word(word)

    def __call__(self, words: Iterable[str]) -> tuple[str, ...]:
        """Return the normalized form of the transcript `words`. Words may be split, merged or removed."""
        _require_word_collection(words, "words")
        tokens = tuple(words)
        if self._lookup.words.issuperset(tokens):
            return tokens
        if is_ignored_segment(tokens):
            return (IGNORED_SEGMENT,)
        text = " ".join(tokens)
        if _PLAIN_TEXT_PATTERN.fullmatch(text):
            return tuple(self._normalize_tokens(text))
        normalized_words: list[str] = []
        for index, part in enumerate(ALTERNATION_PATTERN.split(remove_labels_and_times(text))):
            is_alternation = index % 2 == 1
            if is_alternation:
                alternatives = (" ".join(self._normalize_markup(text)) or "@" for text in part.split("/"))
                normalized_words += ["{", *" / ".join(alternatives).split(), "}"]
            else:
                normalized_words += self._normalize_markup(part)
        return tuple(normalized_words)

    def normalize_transcripts(self, utterances: Iterable[Utterance]) -> list[Utterance]:
        """Return `utterances` with normalized `words`. Untranscribed utterances are unchanged."""
        return [
            replace(utterance, words=self(utterance.words)) if utterance.words else utterance
            for utterance in utterances
        ]

    def _normalize_markup(self, text: str) -> Iterator[str]:
        """Yield the words and annotations of `text`. A known token, such as `++UM++`, is kept."""
        pending_tokens: list[str] = []
        for token in text.split():
            if token in self._lookup.words and not token[0].isalnum():
                yield from self._normalize_tokens(join_annotations(" ".join(pending_tokens)))
                pending_tokens.clear()
                yield token
            else:
                pending_tokens.append(token)
        yield from self._normalize_tokens(join_annotations(" ".join(pending_tokens)))

    def _normalize_tokens(self, text: str) -> Iterator[str]:
        for token in text.split():
            yield from self._normalize_token_cached(token)

    def _normalize_token(self, token: str) -> Iterator[str]:
        """Yield the zero or more normalized words of the whitespace-delimited `token`."""
        if vocabulary_word := self.find_word(token):
            yield vocabulary_word
        elif token.startswith("(") and is_optional_word(token):
            yield from (f"({word})" for word in self._normalize_token_cached(token[1:-1]))
        elif is_nonspeech_token(token):
            yield token
        elif vocabulary_word := self.find_word(_strip_separators(token)):
            yield vocabulary_word
        else:
            text = _replace_separators(_normalize_unicode(token).replace("--", " ").replace("...", " "))
            for part in UNSPACED_RUN_PATTERN.sub(r" \1 ", text).split():
                if UNSPACED_RUN_PATTERN.match(part):
                    yield from segment_run(part, self._lookup.find_case_variant, self._max_unspaced_length)
                else:
                    yield from self._normalize_spaced_word(part)

    @functools.cached_property
    def _max_unspaced_length(self) -> int:
        lengths = (len(word) for word in self._lookup.words if UNSPACED_RUN_PATTERN.match(word))
        return min(max(lengths, default=0), _MAX_UNSPACED_WORD_LENGTH)

    def _normalize_spaced_word(self, word: str) -> Iterator[str]:
        """Yield a variant of `word` in the vocabulary, or else its known parts, or else an OOV word."""
        if _NUMBER_PATTERN.match(word):  # a sign or a decimal point is part of the value
            stripped_word = word.rstrip(_EDGE_PUNCTUATION)
            variants: Sequence[str] = (word, stripped_word)
        else:
            stripped_word = word.strip(_EDGE_PUNCTUATION + "\u00b7" + _JOINERS)
            variants = (word, word.strip("-."), word.strip("-'"), stripped_word, stripped_word + ".")
        if not stripped_word.strip(">"):  # captions mark a change of speaker with ">>"
            return
        for variant in variants:
            if vocabulary_word := self.find_word(variant):
                yield vocabulary_word
                return
        yield from self._split_into_known_words(stripped_word) or [self.to_default_case(stripped_word)]

    def _split_into_known_words(self, word: str) -> list[str] | None:
        """Return the known words that `word` joins with hyphens, non-joiners or apostrophes, or None."""
        if len(word) > _MAX_COMPOUND_LENGTH:
            return None
        words = []
        for part in re.split("[-\u200c]", word):
            while not (known_word := self.find_word(part)):
                head, apostrophe, tail = part.partition("'")
                if not (head and tail):
                    return None
                if (proclitic := self.find_word(head + apostrophe)) and tail.lower() not in _ENGLISH_CLITICS:
                    words.append(proclitic)  # as in French "l'eau"
                    part = tail
                elif (stem := self.find_word(head)) and self._is_separate_enclitic(apostrophe + tail):
                    words.append(stem)
                    part = apostrophe + tail
                else:
                    return None
            words.append(known_word)
        return words

    def _is_separate_enclitic(self, enclitic: str) -> bool:
        """Return whether the vocabulary has `enclitic`, such as "'s", but no word that ends in it."""
        known_form = self.find_word(enclitic)
        return known_form is not None and known_form not in self._attached_enclitics

    @functools.cached_property
    def _attached_enclitics(self) -> set[str]:
        return {word[word.rindex("'") :] for word in self._lookup.words if "'" in word[1:]}


def _is_separator(character: str) -> bool:
    """Return whether `character` is punctuation that is neither pronounced nor allowed inside a word."""
    is_punctuation = unicodedata.category(character).startswith("P")
    return is_punctuation and character not in _SPOKEN_SYMBOLS and character not in _WORD_INTERNAL_PUNCTUATION


def _strip_separators(token: str) -> str:
    """Return `token` without its outer punctuation if it has a separator inside, as a known word may."""
    separators = "".join(filter(_is_separator, token.translate(PUNCTUATION_TRANSLATION)))
    return (
        token.lstrip(separators).rstrip(separators + ".") if separators.strip(token[0] + token[-1]) else token
    )


def _replace_separators(text: str) -> str:
    """Return `text` with spaces for its separators, except those between digits, as in 3,5 or 3:30."""
    characters = list(text)
    for index, character in enumerate(text):
        is_in_number = text[index - 1 : index].isdigit() and text[index + 1 : index + 2].isdigit()
        if _is_separator(character) and not (is_in_number and character in _NUMBER_PUNCTUATION):
            characters[index] = " "
    return "".join(characters)


def _normalize_unicode(token: str) -> str:
    """Return `token` with plain forms of its characters, and without invisible ones but for joiners."""
    if token.isascii():
        return token
    characters: list[str] = []
    for character in token.translate(PUNCTUATION_TRANSLATION):
        category = unicodedata.category(character)
        if character == _ZERO_WIDTH_SPACE and characters and UNSPACED_RUN_PATTERN.match(characters[-1]):
            characters.append(" ")
        elif (
            category == "No" or character in _UNDECOMPOSED_LETTERS + _JOINERS
        ):  # No: fractions and superscripts
            characters.append(character)
        elif category != "Cf":
            characters.append(unicodedata.normalize("NFKC", character))
    return unicodedata.normalize("NFC", "".join(characters))


def _require_word_collection(words: Iterable[str], parameter_name: str) -> None:
    """Raise HybridError if `words` is a string, whose characters would be mistaken for words."""
    if isinstance(words, str):
        raise HybridError(f"{parameter_name} is the string {words!r}. Pass its words, as from str.split().")
