"""`hybrid align`: forced alignment of one recording with its transcript."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from hybrid.cli.commands.transcribe import LexiconFlag, read_pronunciations
from hybrid.core.errors import FileError
from hybrid.core.options import define_option
from hybrid.corpus.audio import make_file_utterance
from hybrid.corpus.ctm import format_ctm_line
from hybrid.corpus.special_tokens import UNKNOWN_WORD
from hybrid.corpus.textgrid import format_textgrid
from hybrid.corpus.transcript_file import read_transcript_file
from hybrid.execution.device_options import DeviceOptions
from hybrid.recognizer.long_audio_alignment import Alignment
from hybrid.recognizer.recognizer import Recognizer

_MIN_ALIGNED_FRACTION = 0.25  # of the speech duration

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class AlignmentOutputOptions:
    """Output options of `hybrid align`."""

    format: Literal["ctm", "phone-ctm", "textgrid", "json"] = define_option(
        "ctm", "output format; textgrid and json have both words and phones"
    )


def align_text(
    model_directory: Annotated[Path, "a model directory"],
    audio_file: Annotated[Path, "an audio file of any length"],
    text_file: Annotated[Path, "its transcript, as plain text, subtitles or a TextGrid"],
    *,
    lexicon: LexiconFlag = None,
    output_options: AlignmentOutputOptions = AlignmentOutputOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Print the word or phone alignment of `text_file` with `audio_file`."""
    utterance = make_file_utterance(audio_file)
    transcript = read_transcript_file(text_file)
    recognizer = Recognizer(model_directory, **asdict(device))
    alignment = recognizer.align(utterance, transcript, pronunciations=read_pronunciations(lexicon))
    _check_coverage(alignment, text_file)
    tiers = {"words": alignment.words, "phones": alignment.phones}
    if output_options.format == "textgrid":
        print(format_textgrid(tiers, alignment.end_s), end="")
    elif output_options.format == "json":
        record = {tier_name: [item._asdict() for item in items] for tier_name, items in tiers.items()}
        print(json.dumps(record | {"unspoken": alignment.unspoken}, ensure_ascii=False))
    else:
        items = alignment.words if output_options.format == "ctm" else alignment.phones
        print("\n".join(format_ctm_line(utterance, item) for item in items))


def _check_coverage(alignment: Alignment, text_file: Path) -> None:
    """Warn about the words of `text_file` that are unaligned in `alignment`.

    Raises:
        FileError: More than half of the words are unaligned, and the aligned words cover at most
            `_MIN_ALIGNED_FRACTION` of the speech duration.
    """
    aligned_words = [item for item in alignment.words if item.symbol != UNKNOWN_WORD]
    aligned_s = sum(item.duration_s for item in aligned_words)
    speech_s = sum(item.duration_s for item in alignment.words)
    unaligned_count = len(alignment.unspoken)
    if unaligned_count > len(aligned_words) and aligned_s <= _MIN_ALIGNED_FRACTION * speech_s:
        raise FileError(
            text_file,
            None,
            f"only {len(aligned_words)} of {len(aligned_words) + unaligned_count} words could be aligned. "
            "Check that the transcript matches the audio.",
        )
    if unaligned_count:
        _, first_word = alignment.unspoken[0]
        log.warning(
            "%d words were not found in the audio; the first is '%s'. --format json lists them.",
            unaligned_count,
            first_word,
        )
