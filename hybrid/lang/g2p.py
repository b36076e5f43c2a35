"""Grapheme-to-phoneme (G2P) conversion with a joint-sequence model (Bisani and Ney, 2008).

The model is an n-gram over graphones that processes a word from its last letter to its first.
"""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.corpus.special_tokens import SENTENCE_END
from hybrid.lang.g2p_alignment import MAX_LETTERS, align_graphones
from hybrid.lang.g2p_search import GraphoneLm, search_graphones
from hybrid.lang.lexicon import Pronunciation, is_letter, is_lexical_word
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.lm.ngram import NgramModel
from hybrid.lm.trie import make_trie

DEFAULT_ORDER = 7

_MIN_BEAM_SIZE = 20
_PATHS_PER_VARIANT = 4  # several graphone sequences can have the same phones


@dataclass(frozen=True)
class G2p:
    """A joint-sequence G2P model."""

    model: NgramModel  # each of its words is a graphone: letters, a space, and space-separated phones

    @classmethod
    def train(cls, lexicon: Sequence[Pronunciation], order: int = DEFAULT_ORDER) -> Self:
        """Train a graphone n-gram of `order` on `lexicon`, ignoring non-speech tokens ([noise], !SIL)."""
        words = _select_lexical_words(entry.word for entry in lexicon)
        entries = {(_fold_case(entry.word), entry.phones) for entry in lexicon if entry.word in words}
        graphone_sequences = align_graphones(sorted(entries))
        return cls(train_kneser_ney(graphone_sequences, graphone_sequences.words, order))

    def pronounce(self, words: Iterable[str], variants: int = 1) -> list[Pronunciation]:
        """Return up to `variants` pronunciations for each distinct word in `words`, best first.

        Probabilities are relative to the word's best pronunciation. Non-speech tokens are omitted, and so
        are words with a letter or digit that does not occur in the training lexicon.
        """
        distinct_words = dict.fromkeys(words)
        lexical_words = _select_lexical_words(distinct_words)
        beam_size = max(_MIN_BEAM_SIZE, _PATHS_PER_VARIANT * variants)
        lexicon = []
        for word in distinct_words:
            if word not in lexical_words:
                continue
            nbest = self._rank_pronunciations(self._normalize_word(word), beam_size)[:variants]
            lexicon += [Pronunciation(word, phones, weight / nbest[0][1]) for phones, weight in nbest]
        return lexicon

    @property
    def letters(self) -> list[str]:
        """The letters that the model was trained on."""
        return [letters for letters in self._graphone_ranges if len(letters) == 1]

    @cached_property
    def _graphone_lm(self) -> GraphoneLm:
        return GraphoneLm(make_trie(self.model), self.model.start_node, self.model.word_to_id[SENTENCE_END])

    @cached_property
    def _graphone_phones(self) -> list[list[str]]:
        """The phones of each graphone id. Special symbols have none."""
        return [graphone.split()[1:] for graphone in self.model.words]

    @cached_property
    def _graphone_ranges(self) -> dict[str, tuple[int, int]]:
        """The (start, stop) range of graphone ids for each letter string. The vocabulary is sorted."""
        ranges: dict[str, tuple[int, int]] = {}
        for graphone_id, graphone in enumerate(self.model.words):
            letters, separator, _ = graphone.partition(" ")
            if separator:
                start = ranges[letters][0] if letters in ranges else graphone_id
                ranges[letters] = (start, graphone_id + 1)
        return ranges

    def _normalize_word(self, word: str) -> str:
        """Case-fold `word`, and remove the diacritics and punctuation that the model was not trained on."""
        known = self._graphone_ranges
        compatible_form = "".join(
            character if character in known else _fold_case(unicodedata.normalize("NFKD", character))
            for character in _fold_case(word)
        )
        base_characters = (
            character if character in known else unicodedata.normalize("NFD", character)[0]
            for character in compatible_form
        )
        return "".join(
            character for character in base_characters if character in known or is_letter(character)
        )

    def _rank_pronunciations(self, word: str, beam_size: int) -> list[tuple[tuple[str, ...], float]]:
        """Return the (phones, weight) pairs of the normalized `word`, by descending weight.

        A weight is the total probability of the paths with those phones, relative to the best path.
        """
        if not word or not all(letter in self._graphone_ranges for letter in word):
            return []
        graphone_ranges = [
            [
                self._graphone_ranges.get(word[max(stop - length, 0) : stop], (0, 0))
                for length in range(1, MAX_LETTERS + 1)
            ]
            for stop in range(len(word), 0, -1)
        ]
        scores, paths = search_graphones(self._graphone_lm, np.array(graphone_ranges), beam_size)
        weights: dict[tuple[str, ...], float] = defaultdict(float)
        for score, path in zip(scores.tolist(), paths.tolist(), strict=True):
            phones = tuple([phone for graphone_id in path for phone in self._graphone_phones[graphone_id]])
            if not phones:
                continue
            weight = math.exp(score - scores[0])
            if weight > 0:
                weights[phones] += weight
        return sorted(weights.items(), key=lambda item: -item[1])

    def save(self, directory: Path) -> None:
        """Write g2p.json and g2p.safetensors into `directory`, which may also contain an LM's lm.* files."""
        model = self.model
        save_header(directory / "g2p.json", words=model.words, order_starts=model.order_starts)
        tensors = {
            "keys": model.keys,
            "log_probs": model.log_probs,
            "backoffs": model.backoffs,
            "suffixes": model.suffixes,
        }
        save_tensors(directory / "g2p.safetensors", tensors)

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Load the model that `save` wrote into `directory`."""
        fields = load_header(directory / "g2p.json")
        fields.update(load_tensors(directory / "g2p.safetensors"))
        return cls(NgramModel(**fields))


def _fold_case(word: str) -> str:
    return unicodedata.normalize("NFC", word.casefold())


def _select_lexical_words(words: Iterable[str]) -> set[str]:
    """Return the `words` that contain letters, except reserved symbols and non-speech tokens."""
    return {word for word in words if is_lexical_word(word) and not word.startswith("!")}
