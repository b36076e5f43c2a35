"""The commands that create lang directories: `prepare-lang` for phones, `prepare-units` for tokens."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from hybrid.core.errors import FileError
from hybrid.core.options import define_option
from hybrid.core.text_io import write_lines
from hybrid.corpus.datadir import read_transcribed_data_dir
from hybrid.corpus.special_tokens import UNKNOWN_WORD
from hybrid.corpus.unspaced_scripts import HAN_RUN_PATTERN
from hybrid.execution.step_cache import run_step
from hybrid.kaldi.dict_directory import read_pronunciations
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation, has_digit, make_grapheme_lexicon
from hybrid.lang.pinyin import has_mandarin, make_mandarin_lexicon
from hybrid.lang.tokenizer import Tokenizer, train_subwords
from hybrid.lm.arpa import read_arpa
from hybrid.steps.lang.oov import MAX_OOV_RATE, OovStatistics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LangOptions:
    """Options for creating a lang directory from a lexicon."""

    silence_probability: float = define_option(
        0.5, "probability of optional silence between words", minimum=0.001, less_than=1
    )
    g2p: bool = define_option(True, "generate pronunciations of OOV training words with a G2P model")


@dataclass(frozen=True)
class TokenizerOptions:
    """Options for the token inventory of an end-to-end model."""

    units: Literal["char", "subword"] = define_option("char", "token type of an end-to-end model")
    subwords: int | None = define_option(
        None, "number of multi-character tokens; auto is the square root of the running word count", minimum=1
    )


def prepare_lang(
    data_directory: Annotated[Path, "the training data"],
    output_directory: Annotated[Path, "the lang directory to write"],
    *,
    lexicon: Annotated[
        Path | None, "'word phone ...' lines or a Kaldi dict directory; by default graphemes or pinyin"
    ] = None,
    lm: Annotated[Path | None, "an ARPA file whose words are also included when there is no lexicon"] = None,
    options: LangOptions = LangOptions(),
) -> None:
    """Write a lang for `lexicon` and the transcripts in `data_directory` into `output_directory`.

    Without `lexicon`, the words of the transcripts and of `lm` get grapheme or pinyin pronunciations. OOV
    training words are listed in oov_counts.txt, and their G2P pronunciations in guessed.txt. A word with
    digits is trained as the unknown word unless `lexicon` has it.
    """

    def write_outputs(staging_directory: Path) -> None:
        utterances = read_transcribed_data_dir(data_directory)
        training_words = [word for utterance in utterances for word in utterance.words or ()]
        lm_words = read_arpa(lm).words if lm and not lexicon else []
        entries = _make_lexicon(training_words, lexicon, lm_words)
        statistics = OovStatistics(utterances, {UNKNOWN_WORD, *(entry.word for entry in entries)})
        _check_oov_rate(statistics, data_directory / "text")

        oov_counts = statistics.oov_counts
        g2p_entries = []
        g2p_words = [word for word in oov_counts if not has_digit(word)]
        if g2p_words and lexicon and options.g2p:
            g2p_entries = _generate_g2p_pronunciations(entries, g2p_words)
        remaining_oovs = sorted(oov_counts.keys() - {entry.word for entry in g2p_entries})
        if remaining_oovs:
            log.warning(
                "%d training words, such as %s, are trained as %s.",
                len(remaining_oovs),
                remaining_oovs[0],
                UNKNOWN_WORD,
            )
        oov_lines = (f"{word} {count}" for word, count in oov_counts.most_common())
        write_lines(staging_directory / "oov_counts.txt", oov_lines)
        g2p_lines = (" ".join([entry.word, *entry.phones]) for entry in g2p_entries)
        write_lines(staging_directory / "guessed.txt", g2p_lines)
        lang = Lang.build(
            entries + g2p_entries, statistics.word_counts, options.silence_probability, spelled=not lexicon
        )
        lang.save(staging_directory)

    inputs = {"data": data_directory, "lexicon": lexicon, "lm": None if lexicon else lm}
    run_step("prepare_lang", output_directory, write_outputs, inputs, {"options": options})


def _make_lexicon(
    training_words: Collection[str], lexicon_path: Path | None, lm_words: Sequence[str]
) -> list[Pronunciation]:
    """Return the lexicon at `lexicon_path`, or else a grapheme lexicon for `training_words` and `lm_words`.

    For Mandarin text, pinyin pronunciations are added unless the lexicon has Han words.
    """
    is_mandarin = has_mandarin(training_words)
    if lexicon_path:
        entries = read_pronunciations(lexicon_path)
    else:
        training_entries = make_grapheme_lexicon(
            word for word in training_words if not (is_mandarin and HAN_RUN_PATTERN.search(word))
        )
        training_letters = {letter for entry in training_entries for letter in entry.phones}
        entries = make_grapheme_lexicon([*training_words, *lm_words], training_letters)
    if is_mandarin and not any(HAN_RUN_PATTERN.search(entry.word) for entry in entries):
        log.warning("the Han characters are not in a lexicon, so they get Mandarin pinyin pronunciations.")
        entries += make_mandarin_lexicon(set(training_words), lm_words)
    return entries


def _check_oov_rate(statistics: OovStatistics, text_path: Path) -> None:
    """Raise FileError for empty transcripts or an OOV rate above MAX_OOV_RATE, and warn of any other OOVs."""
    if not statistics.word_counts:
        raise FileError(text_path, None, "every transcript is empty. Write them as 'id words' lines.")
    if statistics.oov_rate > MAX_OOV_RATE:
        message = f"{statistics} Add them, or normalize the transcripts with 'hybrid data import --words'."
        if any(map(has_digit, statistics.oov_counts)):
            message += " Write numbers as words, or pass a --lexicon that has them."
        raise FileError(text_path, None, message)
    if statistics.oov_counts:
        log.warning("%s", statistics)


def _generate_g2p_pronunciations(
    lexicon: Sequence[Pronunciation], words: Iterable[str]
) -> list[Pronunciation]:
    """Train a G2P model on a sample of `lexicon`, and return its best pronunciations of `words`."""
    from hybrid.model.pronunciation_lookup import train_g2p_on_sample

    return train_g2p_on_sample(lexicon).pronounce(words)


def prepare_token_lang(
    lang_directory: Annotated[Path, "the lang directory with the words and their training counts"],
    output_directory: Annotated[Path, "the lang directory to write"],
    *,
    options: TokenizerOptions = TokenizerOptions(),
) -> None:
    """Write a lang into `output_directory` with the words of `lang_directory`, and tokens as its phones."""

    def write_outputs(staging_directory: Path) -> None:
        lang = Lang.load(lang_directory)
        word_counts = {
            word: count for word, count in zip(lang.words, lang.word_counts.tolist(), strict=True) if count
        }
        subwords = []
        if options.units == "subword":
            subword_count = options.subwords or round(sum(word_counts.values()) ** 0.5)
            subwords = train_subwords(word_counts, subword_count)
        Tokenizer.from_words(word_counts, subwords).make_token_lang(lang).save(staging_directory)

    run_step("prepare_units", output_directory, write_outputs, {"lang": lang_directory}, {"options": options})
