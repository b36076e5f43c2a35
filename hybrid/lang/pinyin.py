"""Mandarin pronunciations. A syllable's phones are its pinyin initial, if any, and its tonal final."""

import itertools
import re
from collections.abc import Iterable, Iterator, Set

from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN
from hybrid.lang.lexicon import Pronunciation

_MAX_CHARACTER_PRONUNCIATIONS = 3  # any further pronunciations of a character are archaic
_KANA_OR_HANGUL = re.compile("[\u3041-\u30fa\uac00-\ud7a3]")


def has_mandarin(words: Iterable[str]) -> bool:
    """Return whether `words` contain Han characters, and over 20 times more of them than kana or Hangul.

    The ratio excludes Japanese and Korean, which mix Han characters with those scripts.
    """
    text = "".join(words)
    han_count = sum(map(len, HAN_RUN_PATTERN.findall(text)))
    return han_count > 20 * len(_KANA_OR_HANGUL.findall(text))


def make_mandarin_lexicon(
    training_words: Iterable[str], extra_words: Iterable[str] = ()
) -> list[Pronunciation]:
    """Return a pinyin lexicon for the Han words in `training_words`.

    Pronunciations of `extra_words` and of common characters are added if they need no additional phones.
    """
    lexicon = list(_generate_pronunciations(training_words))
    trained_phones = {phone for entry in lexicon for phone in entry.phones}
    unseen_words = {*extra_words, *_list_common_characters()} - {entry.word for entry in lexicon}
    return lexicon + make_pinyin_lexicon(unseen_words, trained_phones)


def make_pinyin_lexicon(words: Iterable[str], phones: Set[str]) -> list[Pronunciation]:
    """Return the pinyin pronunciations of the Han words in `words` that use only `phones`."""
    return [entry for entry in _generate_pronunciations(words) if set(entry.phones) <= phones]


def _list_common_characters() -> str:
    """Return the 3,755 level-1 characters of GB 2312."""
    codes = itertools.product(range(0xB0, 0xD8), range(0xA1, 0xFF))
    return "".join(bytes(code).decode("gb2312", "ignore") for code in codes)


def _generate_pronunciations(words: Iterable[str]) -> Iterator[Pronunciation]:
    """Yield the pronunciations of the Han words in `words`. Only single characters get several variants."""
    han_words = sorted(word for word in words if HAN_RUN_PATTERN.fullmatch(word))
    if not han_words:
        return
    from pypinyin import Style, lazy_pinyin, pinyin  # imported lazily, because its tables load slowly

    for word in han_words:
        if len(word) == 1:
            heteronyms = pinyin(
                word, Style.TONE3, heteronym=True, errors="ignore", neutral_tone_with_five=True
            )
            variants = [
                [syllable]
                for syllables in heteronyms
                for syllable in syllables[:_MAX_CHARACTER_PRONUNCIATIONS]
            ]
        else:
            variants = [lazy_pinyin(word, Style.TONE3, errors="ignore", neutral_tone_with_five=True)]
        for syllables in variants:
            if len(syllables) == len(word):  # pypinyin drops characters that it has no entry for
                phones = tuple(phone for syllable in syllables for phone in _split_syllable(syllable))
                yield Pronunciation(word, phones)


def _split_syllable(syllable: str) -> list[str]:
    """Return the initial, if any, and the tonal final of `syllable`. Without a final, it is one phone."""
    from pypinyin.contrib.tone_convert import to_finals_tone3, to_initials

    final = to_finals_tone3(syllable, strict=True, neutral_tone_with_five=True)
    if not final:
        return [syllable]
    initial = to_initials(syllable, strict=True)
    return [initial, final] if initial else [final]
