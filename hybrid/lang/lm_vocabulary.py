"""Matching the vocabulary of an n-gram LM to that of a lang."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from hybrid.core.errors import HybridError
from hybrid.corpus.special_tokens import RESERVED_SYMBOLS, UNKNOWN_WORD
from hybrid.corpus.text_normalization import TextNormalizer
from hybrid.lang.lang import Lang
from hybrid.lm.ngram import NgramModel

_MIN_VOCABULARY_OVERLAP = 0.1  # as a fraction of the smaller vocabulary

log = logging.getLogger(__name__)


def match_lm_case(lm: NgramModel, lang: Lang) -> NgramModel:
    """Return `lm` with its words converted to their letter case in `lang`, unless that creates duplicates.

    Raises HybridError if the vocabulary overlap is then at most `_MIN_VOCABULARY_OVERLAP`.
    """
    normalizer = TextNormalizer(lang.words[1:])
    used_words = set(lm.words)
    words = []
    for word in lm.words:
        lang_word = normalizer.find_word(word)
        if lang_word and lang_word not in used_words:
            used_words.add(lang_word)
            words.append(lang_word)
        else:
            words.append(word)
    _check_vocabulary_overlap(lang, words)
    return replace(lm, words=words)


def _check_vocabulary_overlap(lang: Lang, lm_words: Iterable[str]) -> None:
    """Raise HybridError if the overlap of `lang.words` and `lm_words` is at most `_MIN_VOCABULARY_OVERLAP`.

    The overlap is a fraction of the smaller vocabulary. Only shared words can be recognized.
    """
    special_symbols = {*RESERVED_SYMBOLS, UNKNOWN_WORD}
    lm_vocabulary = set(lm_words) - special_symbols
    lexicon_vocabulary = set(lang.words) - special_symbols
    shared_count = len(lm_vocabulary & lexicon_vocabulary)
    log.info(
        "%d words are in both the LM (%d) and the lexicon (%d)",
        shared_count,
        len(lm_vocabulary),
        len(lexicon_vocabulary),
    )
    if shared_count <= _MIN_VOCABULARY_OVERLAP * min(len(lm_vocabulary), len(lexicon_vocabulary)):
        lm_examples = " ".join(sorted(lm_vocabulary - lexicon_vocabulary)[:4])
        lexicon_examples = " ".join(sorted(lexicon_vocabulary - lm_vocabulary)[:4])
        raise HybridError(
            f"the LM and the lexicon share {shared_count} words: the LM has '{lm_examples}', "
            f"the lexicon '{lexicon_examples}'. Use an LM and a lexicon of the same language."
        )
