"""The `g2p train` and `g2p apply` commands."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from hybrid.core.errors import FileError
from hybrid.core.options import define_option
from hybrid.core.text_io import write_lines
from hybrid.execution.step_cache import run_step
from hybrid.lang.g2p import DEFAULT_ORDER, G2p
from hybrid.lang.lexicon import read_lexicon, read_word_list

_MIN_PROBABILITY = 1e-6  # the smallest nonzero value with six decimals

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class G2pTrainingOptions:
    """Options for training a G2P model."""

    order: int = define_option(
        DEFAULT_ORDER, "graphone n-gram order: lower is smaller and less accurate", minimum=1, less_than=13
    )


@dataclass(frozen=True)
class G2pApplyOptions:
    """Options for generating pronunciations with a G2P model."""

    variants: int = define_option(1, "maximum number of pronunciations per word", minimum=1, less_than=1000)


def train_g2p(
    lexicon_path: Annotated[Path, "a lexicon of 'word phone ...' lines"],
    output_directory: Annotated[Path, "the directory for the G2P model"],
    *,
    options: G2pTrainingOptions = G2pTrainingOptions(),
) -> None:
    """Train a G2P model on the lexicon at `lexicon_path`, and save it in `output_directory`."""

    def write_outputs(staging_directory: Path) -> None:
        g2p = G2p.train(read_lexicon(lexicon_path), options.order)
        if not g2p.letters:
            message = "the lexicon has only non-speech tokens such as [noise]. Add words to train on."
            raise FileError(lexicon_path, None, message)
        g2p.save(staging_directory)

    run_step("g2p_train", output_directory, write_outputs, {"lexicon": lexicon_path}, {"options": options})


def apply_g2p(
    model_directory: Annotated[Path, "a directory written by 'hybrid g2p train'"],
    words_path: Annotated[Path, "a file with a word at the start of each line"],
    output_directory: Annotated[Path, "the directory for lexicon.txt, lexiconp.txt and left_out.txt"],
    *,
    options: G2pApplyOptions = G2pApplyOptions(),
) -> None:
    """Write lexicons for the words at `words_path`, using the G2P model in `model_directory`.

    `output_directory` gets lexicon.txt, lexiconp.txt, and left_out.txt for words without a pronunciation.
    """

    def write_outputs(staging_directory: Path) -> None:
        words = read_word_list(words_path)
        lexicon = G2p.load(model_directory).pronounce(words, options.variants)
        lexicon_words = {entry.word for entry in lexicon}
        omitted_words = [word for word in words if word not in lexicon_words]
        if omitted_words:
            log.warning(
                "%d of %d words have no G2P pronunciation: see %s",
                len(omitted_words),
                len(words),
                output_directory / "left_out.txt",
            )
        write_lines(staging_directory / "left_out.txt", omitted_words)
        lexicon_lines = (" ".join([entry.word, *entry.phones]) for entry in lexicon)
        write_lines(staging_directory / "lexicon.txt", lexicon_lines)
        lexiconp_lines = (
            f"{entry.word} {max(entry.probability, _MIN_PROBABILITY):.6f} {' '.join(entry.phones)}"
            for entry in lexicon
        )
        write_lines(staging_directory / "lexiconp.txt", lexiconp_lines)

    inputs = {"model": model_directory, "words": words_path}
    run_step("g2p_apply", output_directory, write_outputs, inputs, {"options": options})
