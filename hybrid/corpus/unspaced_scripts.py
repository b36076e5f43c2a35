"""Scripts that are written without spaces between words: Han, kana, Thai, Lao, Myanmar and Khmer."""

import re
from collections.abc import Iterable, Sequence

HAN_RANGES = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_JAPANESE_RANGES = "\u3005\u3006\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_SOUTHEAST_ASIAN_RANGES = "\u0e01-\u0eff\u1000-\u109f\u1780-\u17ff"
_RANGES = HAN_RANGES + _JAPANESE_RANGES + _SOUTHEAST_ASIAN_RANGES

HAN_RUN_PATTERN = re.compile(f"([{HAN_RANGES}]+)")
UNSPACED_RUN_PATTERN = re.compile(f"([{_RANGES}]+)")
_TOKEN_PATTERN = re.compile(f"[{_RANGES}]|[^{_RANGES}]+")
_REDUNDANT_SPACE_PATTERN = re.compile(f"(?<=[{_RANGES}]) (?=[{_RANGES}])")


def split_unspaced_characters(words: Sequence[str]) -> Sequence[str]:
    """Split `words` into single characters of unspaced scripts, and whole words of other scripts."""
    if not UNSPACED_RUN_PATTERN.search("".join(words)):
        return words
    return [token for word in words for token in _TOKEN_PATTERN.findall(word)]


def is_mostly_unspaced(sentences: Iterable[Sequence[str]]) -> bool:
    """Return whether unspaced characters are more than half of the tokens of `sentences`."""
    tokens = [token for words in sentences for token in split_unspaced_characters(words)]
    return 2 * sum(1 for token in tokens if UNSPACED_RUN_PATTERN.match(token)) > len(tokens)


def join_words(words: Iterable[str]) -> str:
    """Join `words` with spaces, except between two characters of unspaced scripts."""
    return _REDUNDANT_SPACE_PATTERN.sub("", " ".join(words))
