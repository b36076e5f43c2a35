"""Identifying the columns of a CSV or JSON manifest from their names, and parsing its times."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

# The exact names of each field, in order of precedence: lowercase, without spaces or punctuation.
_ALIASES = {
    "audio": "audio audiopath audiofile audiofilepath wav wavpath wavfile wavfilename "
    "path filepath filename file",
    "text": "text transcript transcription sentence words wrd normalizedtext textnormalized",
    "id": "id uttid utteranceid utt segmentid segid",
    "speaker": "speaker speakerid spk spkid clientid",
}
# Otherwise a name must have one of the field's keywords, and its other words must be among the qualifiers.
_KEYWORDS = {
    "audio": "audio wav file filename path filepath recording clip sound media",
    "text": "text transcript transcripts transcription sentence",
    "speaker": "speaker speakers spk spkr talker reader narrator participant",
    "start": "start starts begin beginning onset from tmin xmin offset starttime begintime",
    "end": "end ends stop finish to tmax xmax endtime stoptime",
    "duration": "duration dur length",
}
_TIME_QUALIFIERS = "time timestamp timecode in at of segment seg utterance utt clip chunk audio hh mm ss h m"
_QUALIFIERS = {
    "audio": "name relative absolute full source",
    "text": "normalized normalised raw original reference ref verbatim clean cleaned",
    "speaker": "id name label no number num code tag",
    "start": _TIME_QUALIFIERS,
    "end": _TIME_QUALIFIERS,
    "duration": _TIME_QUALIFIERS,
}
# A name with one of these words describes something other than its keyword's field.
_UNRELATED_WORDS = (
    "gender sex age accent dialect language lang native country region role count total "
    "date text word words char chars character token tokens pred predicted hyp hypothesis asr domain"
)
_UNITS_PER_SECOND = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 1000.0),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 1 / 60),
}
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_CLOCK_PATTERN = re.compile(r"(?:(?P<hours>\d+):)?(?P<minutes>\d+):(?P<seconds>[0-5]?\d(?:[.,]\d+)?)")
_NUMBER_PATTERN = re.compile(r"(?P<number>[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?) *(?P<unit>[a-z]*)")
_GROUPED_NUMBER_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

TIME_FIELDS = ("start", "end", "duration")


@dataclass(frozen=True)
class ManifestColumns:
    """The meaning of a manifest's columns.

    Attributes:
        names: The column names, as the file has them.
        indices: The column index of each field that is present.
        ambiguous_indices: For absent fields, a column that has the field's keyword but also unknown words.
    """

    names: Sequence[str]
    indices: dict[str, int] = field(default_factory=dict)
    ambiguous_indices: dict[str, int] = field(default_factory=dict)


def _split_name(name: str) -> list[str]:
    """Split a column name into lowercase words, at punctuation and at camelCase boundaries."""
    return [word.lower() for word in _WORD_PATTERN.findall(name)]


def identify_columns(names: Sequence[str]) -> ManifestColumns:
    """Match the column `names` to the fields audio, text, id, speaker, start, end and duration."""
    columns = ManifestColumns(names)
    joined_names = [re.sub(r"[\W_]", "", name).lower() for name in names]
    for field_name, aliases in _ALIASES.items():
        if alias := next((alias for alias in aliases.split() if alias in joined_names), None):
            columns.indices[field_name] = joined_names.index(alias)
    for field_name, keywords in _KEYWORDS.items():
        if field_name not in columns.indices:
            _match_keywords(columns, field_name, keywords.split())
    return columns


def _match_keywords(columns: ManifestColumns, field_name: str, keywords: list[str]) -> None:
    """Set `columns.indices[field_name]` to the first unassigned column that matches one of `keywords`.

    `keywords` are in order of precedence. If the only candidates also have unknown words in their names, the
    first is stored in `columns.ambiguous_indices` instead.
    """
    start_name = columns.names[columns.indices["start"]] if "start" in columns.indices else ""
    if field_name == "end" and "onset" in _split_name(start_name):
        keywords = [*keywords, "offset"]  # without an onset, it is the start
    known_words = {*keywords, *_QUALIFIERS[field_name].split()}
    if field_name in TIME_FIELDS:
        known_words |= _UNITS_PER_SECOND.keys()
    for keyword in keywords:
        for index, name in enumerate(columns.names):
            words = _split_name(name)
            is_file_name = name.lower().endswith(".wav")  # in a row of data, such as "clip.wav"
            if keyword not in words or index in columns.indices.values() or is_file_name:
                continue
            if known_words.issuperset(words):
                columns.indices[field_name] = index
                columns.ambiguous_indices.pop(field_name, None)
                return
            is_unrelated = any(word != keyword and word in _UNRELATED_WORDS.split() for word in words)
            if not is_unrelated and keyword not in ("from", "to"):
                columns.ambiguous_indices.setdefault(field_name, index)


def is_time_value(text: str) -> bool:
    """Return whether `text` is a number or a clock time."""
    number_match = _NUMBER_PATTERN.fullmatch(text)
    return bool(_CLOCK_PATTERN.fullmatch(text) or (number_match and not number_match["unit"]))


def parse_time_s(text: str, column_name: str, *, is_comma_ambiguous: bool) -> float:
    """Convert the cell `text` of the column `column_name` to seconds.

    `text` is `[h:]m:s`, or a number in its own unit, or else in the column's unit, or else in seconds.
    `is_comma_ambiguous` means that a comma may be a thousands separator as well as a decimal comma.

    Raises:
        ValueError: If `text` is invalid or ambiguous. The message is meant for the user.
    """
    words = _split_name(column_name)
    if clock_match := _CLOCK_PATTERN.fullmatch(text):
        minutes = 60 * int(clock_match["hours"] or 0) + int(clock_match["minutes"])
        return round(60 * minutes + float(clock_match["seconds"].replace(",", ".")), 6)
    # In a format such as "ss.msec", the first unit is that of the integer part.
    column_unit = "s" if "ss" in words else next((word for word in words if word in _UNITS_PER_SECOND), "s")
    number_match = _NUMBER_PATTERN.fullmatch(text.lower())
    unit = (number_match["unit"] or column_unit) if number_match else None
    if number_match is None or unit not in _UNITS_PER_SECOND:
        raise ValueError(f"'{column_name}' is '{text}'. Write a number of seconds, or h:mm:ss.")
    number_text = number_match["number"]
    may_be_grouped = _UNITS_PER_SECOND[unit] > 1 or (is_comma_ambiguous and "," in number_text)
    if may_be_grouped and _GROUPED_NUMBER_PATTERN.fullmatch(number_text):
        interpretations = f"{re.sub('[.,]', '', number_text)} or {number_text.replace(',', '.')}"
        unit_name = "seconds" if unit == "s" else unit
        raise ValueError(f"'{text}' may mean {interpretations} {unit_name}. Write it without a separator.")
    value = float(number_text.replace(",", "."))
    return value if value == -1 or not math.isfinite(value) else value / _UNITS_PER_SECOND[unit]
