"""Reading the transcript of one recording from plain text, subtitles or a Praat TextGrid."""

import codecs
import html
import itertools
import re
from pathlib import Path
from typing import NamedTuple

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_text

# In order of precedence, if a recording has several.
TRANSCRIPT_SUFFIXES = (".lab", ".txt", ".textgrid", ".srt", ".vtt", ".ass", ".ssa")

_CUE_TIMING_PATTERN = re.compile(r"^\s*\d[\d:.,]+\d\s*-->\s*\d[\d:.,]+\d", re.MULTILINE)
_RUBY_TEXT_PATTERN = re.compile(r"<rt>.*?</rt>")
_VTT_TAG_PATTERN = re.compile(r"<[^<>]*>")
_VTT_WORD_TIME_PATTERN = re.compile(r"<\d[\d:.]+>")
# Praat reads quoted strings and free-standing numbers, and skips all else, including "!" comments.
_PRAAT_VALUE_PATTERN = re.compile(r'"(?P<string>(?:[^"]|"")*)"|(?<!\S)(?P<number>-?\d[\d.eE+-]*)(?!\S)|!.*')
_WORD_TIER_PATTERN = re.compile(r"(.* - )?words?", re.IGNORECASE)  # MFA writes "speaker - words"
_TEXT_TIER_PATTERN = re.compile(r"text|transcript(ion)?s?|utterances?|sentences?|ort(ho\w*)?", re.IGNORECASE)
_NON_TEXT_TIER_PATTERN = re.compile(
    r"(.*[\W_])?(phon(e|eme)s?|syllables?|tones?|notes?|comments?|translations?|gloss(es)?)", re.IGNORECASE
)
_SILENCE_LABELS = {"sil", "sp", "<sil>", "<eps>", "<p:>"}
_MAX_SPEAKER_OVERLAP = 0.5  # as a fraction of the labeled duration of the shorter tier


class TranscriptSegment(NamedTuple):
    """A subtitle cue or a TextGrid interval, with times in seconds. `speaker` is empty if it is unknown."""

    start_s: float
    end_s: float
    text: str
    speaker: str = ""


def read_transcript_file(path: Path) -> str:
    """Return the spoken text of `path`, without cue numbers, times or formatting tags.

    The file is plain text, SRT, WebVTT, SubStation Alpha or a TextGrid. Cues and intervals become lines,
    in time order.

    Raises:
        FileError: If the file is malformed, or if the transcript tier of a TextGrid is ambiguous.
    """
    if is_textgrid(path):
        return "\n".join(segment.text for segment in read_textgrid(path))
    text = re.sub(r"\r\n?", "\n", read_text(path))
    suffix = path.suffix.lower()
    if suffix == ".vtt" or text.startswith("WEBVTT"):
        return "\n".join(_parse_vtt(path, text))
    if suffix in (".ass", ".ssa"):
        return "\n".join(_parse_subtitles(path, text, None))
    if suffix == ".srt" or _CUE_TIMING_PATTERN.search(text):
        return "\n".join(_parse_subtitles(path, text, "srt"))
    return text


def is_textgrid(path: Path) -> bool:
    """Return whether `path` has the suffix of a Praat TextGrid."""
    return path.suffix.lower() == ".textgrid"


def _parse_subtitles(path: Path, text: str, subtitle_format: str | None) -> list[str]:
    """Return the plain text of each cue. If `subtitle_format` is None, pysubs2 detects it."""
    import pysubs2

    try:
        subtitles = pysubs2.SSAFile.from_string(text, subtitle_format)
    except (pysubs2.Pysubs2Error, ValueError) as error:
        raise FileError(path, None, f"cannot parse the subtitles ({error}). Export them again.") from None
    if text.strip() and not subtitles.events:
        raise FileError(path, None, "it has no subtitle cues. Export it again, or save plain text as .txt.")
    cues = sorted(subtitles.get_text_events(), key=lambda cue: cue.start)
    return [html.unescape(cue.plaintext) for cue in cues]


def _parse_vtt(path: Path, text: str) -> list[str]:
    """Return the text lines of the cues of a WebVTT file.

    pysubs2 reads WebVTT as SRT, which would append cue identifiers and NOTE blocks to the previous cue.
    """
    if not text.lstrip().startswith("WEBVTT") and not _CUE_TIMING_PATTERN.search(text):
        raise FileError(path, None, "it has no subtitle cues. Export it again, or save plain text as .txt.")
    # Automatic captions with word times scroll: each cue repeats the last line of the previous one.
    is_rolling = bool(_VTT_WORD_TIME_PATTERN.search(text))
    lines: list[str] = []
    for block in re.split(r"\n{2,}", text):
        block_lines = block.split("\n")
        is_in_cue = False
        for line, next_line in itertools.zip_longest(block_lines, block_lines[1:], fillvalue=""):
            if "-->" in line:
                is_in_cue = True
            elif is_in_cue and not (line.strip().isdecimal() and "-->" in next_line):
                plain_line = html.unescape(_VTT_TAG_PATTERN.sub("", _RUBY_TEXT_PATTERN.sub("", line))).strip()
                is_repeat = is_rolling and lines[-1:] == [plain_line] and not _VTT_TAG_PATTERN.search(line)
                if plain_line and not is_repeat:
                    lines.append(plain_line)
    return lines


def read_textgrid(path: Path) -> list[TranscriptSegment]:
    """Return the labeled intervals of the transcript tiers of the TextGrid `path`, in time order.

    A tier named like `text` is the transcript, or else those named `words`. Otherwise each tier is a speaker,
    as in the Montreal Forced Aligner's input, except for tiers named like `phones` or `comments`.
    """
    tiers = _read_interval_tiers(path)
    names = [name for name in tiers if _TEXT_TIER_PATTERN.fullmatch(name)][:1]
    names = names or [name for name in tiers if _WORD_TIER_PATTERN.fullmatch(name)]
    names = names or [name for name in tiers if not _NON_TEXT_TIER_PATTERN.fullmatch(name)]
    if tiers and not names:
        message = f"none of its tiers ({', '.join(tiers)}) has words. Name the transcript tier 'text'."
        raise FileError(path, None, message)
    for first_name, second_name in itertools.combinations(names, 2):
        if _compute_overlap_fraction(tiers[first_name], tiers[second_name]) > _MAX_SPEAKER_OVERLAP:
            message = f"the tiers '{first_name}' and '{second_name}' label the same audio."
            raise FileError(path, None, f"{message} Name the transcript tier 'text'.")
    segments = []
    for name in names:
        speaker = name.removesuffix(" - words") if len(names) > 1 else ""
        segments += [segment._replace(speaker=speaker) for segment in tiers[name]]
    return sorted(segments)


def _read_interval_tiers(path: Path) -> dict[str, list[TranscriptSegment]]:
    """Return the intervals other than silence, by tier name, for the interval tiers that have any."""
    content = path.read_bytes()
    try:
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # as Praat saves non-ASCII
        return _parse_interval_tiers(content.decode("utf-16") if is_utf16 else read_text(path))
    except ValueError:
        message = (
            "cannot parse the TextGrid: it is truncated or malformed. Save it from Praat as a text file."
        )
        raise FileError(path, None, message) from None


def _parse_interval_tiers(text: str) -> dict[str, list[TranscriptSegment]]:
    """Parse a TextGrid in Praat's long or short text format, which have the same strings and numbers.

    praatio is not used, because it drops the last interval of a file that does not end in a line feed.
    """
    values = (
        match["number"] or match["string"].replace('""', '"')
        for match in _PRAAT_VALUE_PATTERN.finditer(text)
        if match.lastgroup
    )
    _file_type, object_class, _start, _end, tier_count = itertools.islice(values, 5)
    if object_class != "TextGrid":
        raise ValueError(f"the object class is {object_class}")
    tiers: dict[str, list[TranscriptSegment]] = {}
    for _ in range(int(tier_count)):
        tier_class, name, _start, _end, entry_count = itertools.islice(values, 5)
        for _ in range(int(entry_count)):
            if tier_class != "IntervalTier":
                _time, _mark = itertools.islice(values, 2)
                continue
            start, end, label = itertools.islice(values, 3)
            if label.strip() and label.strip() not in _SILENCE_LABELS and float(start) < float(end):
                tiers.setdefault(name.strip(), []).append(TranscriptSegment(float(start), float(end), label))
    return tiers


def _compute_overlap_fraction(first: list[TranscriptSegment], second: list[TranscriptSegment]) -> float:
    """Return the overlap of the tiers `first` and `second`, divided by the smaller labeled duration."""
    overlap_s = 0.0
    covered_until_s = 0.0
    for segment in sorted([*first, *second]):
        overlap_s += max(0.0, min(segment.end_s, covered_until_s) - segment.start_s)
        covered_until_s = max(covered_until_s, segment.end_s)
    durations_s = [sum(segment.end_s - segment.start_s for segment in tier) for tier in (first, second)]
    return overlap_s / min(durations_s)
