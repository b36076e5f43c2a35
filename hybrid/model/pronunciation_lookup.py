"""Pronunciation lookup for arbitrary words, in the phone set of a model."""

import itertools
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN
from hybrid.lang.g2p import G2p
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation, make_grapheme_lexicon, require_known_phones
from hybrid.lang.pinyin import make_pinyin_lexicon
from hybrid.lang.tokenizer import Tokenizer, is_token_inventory

if TYPE_CHECKING:
    from hybrid.model.number_verbalization import NumberVerbalizer

_MAX_G2P_TRAINING_ENTRIES = 50_000  # more entries add much training time and little accuracy
_MAX_G2P_VARIANTS = 3
_MIN_VARIANT_PROBABILITY = 0.1
_MAX_NUMBER_VARIANTS = 4  # for each reading of a number

log = logging.getLogger(__name__)


def train_g2p_on_sample(lexicon: Sequence[Pronunciation]) -> G2p:
    """Train a G2P model on at most `_MAX_G2P_TRAINING_ENTRIES` of `lexicon`, taken at a constant stride."""
    stride = 1 + len(lexicon) // _MAX_G2P_TRAINING_ENTRIES
    return G2p.train(lexicon[::stride])


def train_lang_g2p(lang: Lang) -> G2p:
    """Train a G2P model on the lexicon of `lang`, excluding words with Han characters."""
    entries = [entry for entry in lang.to_lexicon() if not HAN_RUN_PATTERN.search(entry.word)]
    return train_g2p_on_sample(entries)


def save_lang_g2p(lang: Lang, output_directory: Path) -> None:
    """Train a G2P model on `lang` and save it to `output_directory`, unless the lexicon is graphemic."""
    if not lang.spelled:
        train_lang_g2p(lang).save(output_directory)


def pronounce_by_rule(words: Sequence[str], lang: Lang) -> list[Pronunciation]:
    """Return token, grapheme or pinyin pronunciations for those `words` that the phones of `lang` cover."""
    if is_token_inventory(lang.phones.names):
        return Tokenizer(lang.phones).make_lexicon(words)
    phones = set(lang.phones.names)
    grapheme_entries = make_grapheme_lexicon(words, phones) if lang.spelled else []
    return grapheme_entries + make_pinyin_lexicon(words, phones)


class PronunciationLookup:
    """Finds pronunciations in the lexicon of `lang`, by rule or with a G2P model.

    The G2P model is loaded from `model_directory` on first use, or trained if none is stored there.
    """

    def __init__(self, lang: Lang, model_directory: Path) -> None:
        self._lang = lang
        self._model_directory = model_directory

    @cached_property
    def text_normalizer(self) -> TextNormalizer:
        """The normalizer that maps text to the vocabulary of the lang."""
        return TextNormalizer(self._lang.words[1:])

    @cached_property
    def _g2p(self) -> G2p:
        if (self._model_directory / "g2p.json").exists():
            return G2p.load(self._model_directory)
        log.warning(
            "%s has no G2P model, so one is trained from its lexicon. Run 'hybrid graph' to store it.",
            self._model_directory,
        )
        return train_lang_g2p(self._lang)

    @cached_property
    def _number_verbalizer(self) -> NumberVerbalizer:
        from hybrid.model.number_verbalization import NumberVerbalizer

        return NumberVerbalizer(self._lang.word_to_id, self.text_normalizer)

    def _pronounce_number(self, digits: str) -> list[Pronunciation]:
        """Return up to `_MAX_NUMBER_VARIANTS` pronunciations for each verbalization of `digits`.

        Each concatenates the pronunciations of the verbalization's words.
        """
        readings = self._number_verbalizer.list_verbalizations(digits)
        phones_by_word: dict[str, list[tuple[str, ...]]] = {}
        for entry in self(word for reading in readings for word in reading):
            phones_by_word.setdefault(entry.word, []).append(entry.phones)
        variants = []
        for reading in readings:
            combinations = itertools.product(*(phones_by_word.get(word, []) for word in reading))
            for combination in itertools.islice(combinations, _MAX_NUMBER_VARIANTS):
                variants.append(tuple(itertools.chain.from_iterable(combination)))
        return [Pronunciation(digits, phones) for phones in dict.fromkeys(variants)]

    def __call__(self, words: Iterable[str], overrides: Sequence[Pronunciation] = ()) -> list[Pronunciation]:
        """Return the pronunciations of `words`, omitting the words for which none is found.

        The first source that has a word is used: `overrides`, the lexicon, rules, then G2P. Digits never
        become phones: a number is pronounced as its words, and any other word with a digit is omitted.
        """
        require_known_phones(overrides, self._lang.phones.names)
        requested_words = set(words)
        entries = [entry for entry in overrides if entry.word in requested_words]

        def list_missing_words() -> list[str]:
            return sorted(requested_words - {entry.word for entry in entries})

        entries += self._lang.to_lexicon(list_missing_words())
        for word in list_missing_words():
            if word.isdecimal():
                entries += self._pronounce_number(word)
        requested_words = {word for word in requested_words if not any(map(str.isdigit, word))}
        entries += pronounce_by_rule(list_missing_words(), self._lang)
        missing_words = list_missing_words()
        if missing_words and not self._lang.spelled:
            variants = self._g2p.pronounce(missing_words, _MAX_G2P_VARIANTS)
            entries += [variant for variant in variants if variant.probability >= _MIN_VARIANT_PROBABILITY]
        return entries

    def make_lang(self, words: Iterable[str], overrides: Sequence[Pronunciation] = ()) -> Lang:
        """Build a lang of `words` with the model's phone set. `overrides` replace their lexicon entries."""
        entries = self(words, overrides)
        return Lang.build(entries, {}, self._lang.silence_probability, phones=self._lang.phones)
