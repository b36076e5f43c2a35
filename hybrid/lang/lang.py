"""Kaldi's `lang`: the word and phone symbol tables, and the lexicon as integer ids."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.ragged import Ragged, compute_row_splits
from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.corpus.special_tokens import EPSILON, UNKNOWN_WORD
from hybrid.lang.lexicon import Pronunciation
from hybrid.lang.phones import SPOKEN_NOISE, PhoneSet
from hybrid.lang.symbol_table import write_symbols


@dataclass(frozen=True)
class Lang:
    """A vocabulary, a phone set, and the lexicon that maps one to the other.

    Attributes:
        words: The vocabulary. A word's id is its index, and id 0 is epsilon.
        phones: The phone set.
        pronunciations: One row of phone ids per pronunciation, sorted by word.
        pronunciation_word_ids: The word id of each pronunciation.
        pronunciation_costs: The negative log probability of each pronunciation.
        word_counts: The number of occurrences of each word in the training text.
        silence_probability: The probability of optional silence between words.
        spelled: Whether pronunciations are derived from the spelling by rule: graphemes, pinyin or tokens.
    """

    words: list[str]
    phones: PhoneSet
    pronunciations: Ragged
    pronunciation_word_ids: np.ndarray
    pronunciation_costs: np.ndarray
    word_counts: np.ndarray
    silence_probability: float
    spelled: bool

    @classmethod
    def build(
        cls,
        lexicon: Sequence[Pronunciation],
        word_counts: Mapping[str, int],
        silence_probability: float = 0.5,
        spelled: bool = False,
        phones: PhoneSet | None = None,
    ) -> Self:
        """Assign ids to the words and phones of a lexicon.

        Args:
            lexicon: The pronunciations. The unknown word is added as spoken noise if it is missing.
            word_counts: Word frequencies in the training text, which break ties between homophones.
            silence_probability: The probability of optional silence between words.
            spelled: Whether the pronunciations are derived from the spelling by rule.
            phones: The phone set of an existing model. By default, the phones that `lexicon` uses.
        """
        if all(entry.word != UNKNOWN_WORD for entry in lexicon):
            lexicon = [*lexicon, Pronunciation(UNKNOWN_WORD, (SPOKEN_NOISE,))]
        entry_words, phone_sequences, probabilities = zip(*sorted(lexicon), strict=True)
        words = list(dict.fromkeys([EPSILON, *entry_words]))
        word_to_id = {word: word_id for word_id, word in enumerate(words)}
        if phones is None:
            phones = PhoneSet.from_names(name for sequence in phone_sequences for name in sequence)
        row_splits = compute_row_splits([len(sequence) for sequence in phone_sequences])
        return cls(
            words=words,
            phones=phones,
            pronunciations=Ragged(phones.pronunciations_to_ids(phone_sequences), row_splits),
            pronunciation_word_ids=np.array([word_to_id[word] for word in entry_words], np.int32),
            pronunciation_costs=-np.log(np.array(probabilities, np.float32)),
            word_counts=np.array([word_counts.get(word, 0) for word in words]),
            silence_probability=silence_probability,
            spelled=spelled,
        )

    @cached_property
    def word_to_id(self) -> dict[str, int]:
        """The id of each word except epsilon."""
        return {word: word_id for word_id, word in enumerate(self.words) if word_id != 0}

    @cached_property
    def variants(self) -> Ragged:
        """The pronunciation variants of each word id, as row indices into `pronunciations`."""
        return Ragged.group_indices(self.pronunciation_word_ids, len(self.words))

    @property
    def silence_costs(self) -> tuple[float, float]:
        """The negative log probabilities of taking and of skipping the optional silence."""
        return -math.log(self.silence_probability), -math.log1p(-self.silence_probability)

    def words_to_ids(self, words: Iterable[str]) -> np.ndarray:
        """Return the int32 ids of `words`. OOV words map to the unknown word."""
        unknown_id = self.word_to_id[UNKNOWN_WORD]
        return np.array([self.word_to_id.get(word, unknown_id) for word in words], np.int32)

    def with_lexicon(self, lexicon: Sequence[Pronunciation], spelled: bool = False) -> Self:
        """Return a Lang for `lexicon` with the same phone set, so that trained models stay compatible."""
        word_counts = dict(zip(self.words, self.word_counts.tolist(), strict=True))
        return self.build(lexicon, word_counts, self.silence_probability, spelled, self.phones)

    def add_words_without_pronunciation(self, words: Iterable[str]) -> Self:
        """Return a copy whose vocabulary also has the OOV words among `words`, with no pronunciations."""
        new_words = [word for word in words if word not in self.word_to_id]
        word_counts = np.pad(self.word_counts, (0, len(new_words)))
        return replace(self, words=self.words + new_words, word_counts=word_counts)

    def to_lexicon(self, words: Iterable[str] | None = None) -> list[Pronunciation]:
        """Return the pronunciations of the in-vocabulary `words`, or by default of all words."""
        if words is None:
            indices = np.arange(len(self.pronunciation_word_ids))
        else:
            word_ids = np.array([self.word_to_id.get(word, 0) for word in words], int)
            _, indices = self.variants.gather_rows(word_ids)
        _, phone_ids = self.pronunciations.gather_rows(indices)
        phone_names = [self.phones.names[base] for base in self.phones.base_indices[phone_ids].tolist()]
        row_splits = compute_row_splits(self.pronunciations.lengths[indices]).tolist()
        entries = zip(
            self.pronunciation_word_ids[indices].tolist(),
            row_splits[:-1],
            row_splits[1:],
            self.pronunciation_costs[indices].tolist(),
            strict=True,
        )
        return [
            Pronunciation(self.words[word_id], tuple(phone_names[start:stop]), math.exp(-cost))
            for word_id, start, stop, cost in entries
        ]

    def save(self, directory: Path) -> None:
        """Write lang.json, lang.safetensors, words.txt and phones.txt into `directory`."""
        save_header(
            directory / "lang.json",
            silence_probability=self.silence_probability,
            spelled=self.spelled,
            phones=self.phones.names,
            words=self.words,
        )
        tensors = {
            "phones": self.pronunciations.values,
            "offsets": self.pronunciations.offsets,
            "owners": self.pronunciation_word_ids,
            "costs": self.pronunciation_costs,
            "counts": self.word_counts,
        }
        save_tensors(directory / "lang.safetensors", tensors)
        write_symbols(directory / "words.txt", self.words)
        write_symbols(directory / "phones.txt", self.phones.symbols)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the Lang that `save` wrote into `directory`."""
        header = load_header(directory / "lang.json")
        tensors = load_tensors(directory / "lang.safetensors")
        return cls(
            phones=PhoneSet(tuple(header.pop("phones"))),
            pronunciations=Ragged(tensors["phones"], tensors["offsets"]),
            pronunciation_word_ids=tensors["owners"],
            pronunciation_costs=tensors["costs"],
            word_counts=tensors["counts"],
            **header,
        )
