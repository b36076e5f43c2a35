"""Verbalization of numbers with CLDR's rules, in the language that a lexicon's number words indicate."""

from collections.abc import Callable, Container, Sequence

from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

_PROBE_NUMBERS = (*range(13), 20, 100)
_MIN_PROBE_MATCHES = 4
_MAX_CARDINAL_DIGITS = 15


class NumberVerbalizer:
    """Converts digit strings to words, in the language with the most number words in `vocabulary`.

    `normalize` maps a list of words to the letter case and word boundaries of `vocabulary`.
    """

    def __init__(self, vocabulary: Container[str], normalize: Callable[[list[str]], Sequence[str]]) -> None:
        self._normalize = normalize
        self._engine: RbnfEngine | None = None
        max_match_count = _MIN_PROBE_MATCHES - 1
        for language in sorted(RbnfEngine.get_supported_languages()):
            try:
                engine = RbnfEngine.for_language(language)
            except RbnfError, ValueError:  # the library cannot parse the rules of every language
                continue
            verbalizations = [
                self._verbalize_number(engine, number, FormatPurpose.CARDINAL) for number in _PROBE_NUMBERS
            ]
            match_count = sum(
                any(all(word in vocabulary for word in reading) for reading in number_verbalization)
                for number_verbalization in verbalizations
            )
            if match_count > max_match_count:
                self._engine = engine
                max_match_count = match_count

    def list_verbalizations(self, digits: str) -> list[tuple[str, ...]]:
        """Return the verbalizations of the decimal `digits`: as a cardinal, as a year, and digit by digit.

        The list is empty if no language matches the vocabulary.
        """
        if self._engine is None:
            return []
        verbalizations = []
        if len(digits) <= _MAX_CARDINAL_DIGITS:
            for purpose in (FormatPurpose.CARDINAL, FormatPurpose.YEAR):
                verbalizations += self._verbalize_number(self._engine, int(digits), purpose)
        digit_readings = [
            self._verbalize_number(self._engine, int(digit), FormatPurpose.CARDINAL) for digit in digits
        ]
        if all(digit_readings):
            verbalizations.append(tuple(word for variants in digit_readings for word in variants[0]))
        return list(dict.fromkeys(verbalizations))

    def _verbalize_number(
        self, engine: RbnfEngine, number: int, purpose: FormatPurpose
    ) -> list[tuple[str, ...]]:
        """Return the normalized verbalizations of `number`, with the default one first."""
        try:
            result = engine.format_number(number, purpose)
        except RbnfError, ValueError:  # the language has no rule for this purpose or number
            return []
        texts = dict.fromkeys([result.text, *result.text_by_ruleset.values()])
        verbalizations = [tuple(self._normalize(text.replace("-", " ").split())) for text in texts]
        return [
            reading for reading in verbalizations if reading and not any(map(str.isdigit, "".join(reading)))
        ]
