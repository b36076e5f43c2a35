"""Character and subword tokens for end-to-end models. They take the role of phones in a Lang."""

import io
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from hybrid.core.errors import HybridError
from hybrid.corpus.text_normalization import is_nonspeech_token, split_han_characters
from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lang.phones import SILENCE, SPOKEN_NOISE, PhoneSet

WORD_START = "\u2581"  # SentencePiece's word prefix. Han characters, written without spaces, do not get it.

_MAX_WORD_REPEATS = 1000  # caps the count of a word in SentencePiece's training text


def is_token_inventory(phone_names: Sequence[str]) -> bool:
    """Return whether `phone_names` are the tokens of an end-to-end model rather than phones."""
    return WORD_START in phone_names


def train_subwords(word_counts: Mapping[str, int], subword_count: int) -> list[str]:
    """Train a SentencePiece unigram model on `word_counts` and return its multi-character tokens.

    The result has at most `subword_count` tokens. Non-speech tokens and Han words are not trained on.
    """
    import sentencepiece

    training_counts = {
        word: count
        for word, count in word_counts.items()
        if not (is_nonspeech_token(word) or HAN_RUN_PATTERN.search(word))
    }
    if not training_counts:
        return []
    training_words = (
        word for word in sorted(training_counts) for _ in range(min(training_counts[word], _MAX_WORD_REPEATS))
    )
    character_count = len({*"".join(training_counts), WORD_START})
    model_buffer = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=training_words,
            model_writer=model_buffer,
            vocab_size=character_count + 1 + subword_count,  # the 1 is SentencePiece's unknown token, id 0
            hard_vocab_limit=False,
            character_coverage=1.0,
            normalization_rule_name="identity",
            bos_id=-1,
            eos_id=-1,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise HybridError(f"SentencePiece training failed ({error}). Use character tokens.") from None
    processor = sentencepiece.SentencePieceProcessor(model_proto=model_buffer.getvalue())
    return [token for token in processor.id_to_piece(list(range(1, len(processor)))) if len(token) > 1]


class Tokenizer:
    """A greedy longest-match tokenizer, fully defined by the token names in `phones`.

    A token's id is its index in `phones.names`, and is also its pdf. Id 0, silence, is the CTC blank.
    """

    def __init__(self, phones: PhoneSet) -> None:
        self.phones = phones
        self._token_to_id = {name: token_id for token_id, name in enumerate(phones.names)}
        subwords = [name for name in phones.names if len(name) > 1 and name not in (SILENCE, SPOKEN_NOISE)]
        subwords.sort(key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, subwords), "."]))

    @classmethod
    def from_words(cls, words: Iterable[str], subwords: Iterable[str] = ()) -> Tokenizer:
        """Return a tokenizer whose tokens are the characters of `words`, plus `subwords`."""
        characters = {character for word in words if not is_nonspeech_token(word) for character in word}
        return cls(PhoneSet.from_names([WORD_START, *characters, *subwords]))

    def tokenize_word(self, word: str) -> list[str]:
        """Split `word` into tokens. A non-speech token becomes SPOKEN_NOISE; unknown characters are kept."""
        if is_nonspeech_token(word):
            return [SPOKEN_NOISE]
        prefixed_parts = (
            part if HAN_RUN_PATTERN.match(part) else WORD_START + part
            for part in split_han_characters([word])
        )
        return self._pattern.findall("".join(prefixed_parts))

    def encode(self, words: Iterable[str]) -> list[int]:
        """Return the token ids of the sentence `words`. Unknown characters map to SPOKEN_NOISE."""
        noise_id = self._token_to_id[SPOKEN_NOISE]
        tokens = (token for word in words for token in self.tokenize_word(word))
        return [self._token_to_id.get(token, noise_id) for token in tokens]

    def decode(self, token_ids: Iterable[int]) -> list[str]:
        """Return the words for `token_ids`, which contain no blanks. Each Han character is one word."""
        tokens = (self.phones.names[token_id] for token_id in token_ids)
        text = "".join(" " if token == SPOKEN_NOISE else token for token in tokens)
        return list(split_han_characters(text.replace(WORD_START, " ").split()))

    def make_lexicon(self, words: Iterable[str]) -> list[Pronunciation]:
        """Return the token sequences of `words` as pronunciations, omitting words with unknown characters."""
        lexicon = []
        for word in words:
            tokens = self.tokenize_word(word)
            if set(tokens) <= self._token_to_id.keys():
                lexicon.append(Pronunciation(word, insert_blanks(tokens)))
        return lexicon

    def make_token_lang(self, lang: Lang, extra_words: Iterable[str] = ()) -> Lang:
        """Return a Lang with the words of `lang` and `extra_words`, and with these tokens as its phones.

        A word with an unknown character stays in the vocabulary, but has no pronunciation.
        """
        words = dict.fromkeys([*lang.words[1:], *extra_words])
        word_counts = dict(zip(lang.words, lang.word_counts.tolist(), strict=True))
        token_lang = Lang.build(self.make_lexicon(words), word_counts, spelled=True, phones=self.phones)
        return token_lang.add_words_without_pronunciation(words)


def insert_blanks(tokens: Sequence[str]) -> tuple[str, ...]:
    """Insert a blank between equal adjacent `tokens`, which CTC would otherwise merge."""
    separated_tokens = [tokens[0]]
    for previous_token, token in itertools.pairwise(tokens):
        if token == previous_token:
            separated_tokens.append(SILENCE)
        separated_tokens.append(token)
    return tuple(separated_tokens)
