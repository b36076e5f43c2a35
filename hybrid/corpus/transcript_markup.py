"""Recognizing what transcribers write besides speech: speaker labels, times, annotations and NIST's marks."""

import re

_TIME = r"\d{1,2}:\d\d(?::\d\d)?(?:[.,]\d+)?"
_TIMESTAMP_PATTERN = re.compile(rf"[\[(<]{_TIME}(?:\s*(?:-+>?|\u2013)\s*{_TIME})?[\])>]:?")
_NUMBERED_SPEAKER_PATTERN = re.compile(
    r"(?<!\S)(?:speaker|spk|spkr)[ _#-]?(?:\d+|[A-Z])\s?:(?!\S)", re.IGNORECASE
)
_LEADING_LABEL_PATTERN = re.compile(r"\s*((?:\S+ ){0,2}?[^\s:]+):\s+(\S.*)", re.DOTALL)
_ANNOTATION_PATTERN = re.compile(
    r"\(\((?P<unclear>[^()]{0,60})\)\)"
    r"|(?<![\w*])\*(?P<starred>[^\W\d][\w '-]{1,40})\*(?![\w*])"
    r"|(?<!\S)\+\+(?P<sphinx>\w+)\+\+"
    r"|(?P<bracketed>\[[^\[\]]{1,80}\]|\{[^{}/]{1,80}\}|<[^\W\d][^<>]{0,40}>)"
)
_SHORT_PARENTHESIS_PATTERN = re.compile(r"(?<![^\s\"\u201c])\(\s*((?:[^\s()]+\s+){0,2}[^\s()]+)\s*\)(?!\w)")

ALTERNATION_PATTERN = re.compile(r"\{([^{}/]*(?:/[^{}/]*)+)\}")


def remove_labels_and_times(text: str) -> str:
    """Return `text` without bracketed timestamps, numbered speakers, and a speaker's name at its start."""
    text = _NUMBERED_SPEAKER_PATTERN.sub(" ", _TIMESTAMP_PATTERN.sub(" ", text))
    match = _LEADING_LABEL_PATTERN.match(text)
    return match[2] if match and _is_speaker_label(match[1], match[2]) else text


def _is_speaker_label(label: str, speech: str) -> bool:
    """Return whether `label`, which precedes a colon and `speech`, is a speaker label.

    `label` must be uppercase or have at least two capitalized words or numbers, and `speech` must not be
    uppercase. A single capitalized word, as in "Warning: ...", counts as speech.
    """
    words = label.split()
    if speech.isupper() or not label[0].isupper():
        return False
    return label.isupper() or (len(words) > 1 and all(word[0].isupper() or word.isdigit() for word in words))


def join_annotations(text: str) -> str:
    """Return `text` with each annotation as one token, and up to three parenthesized words as optional.

    Annotations in double parentheses, asterisks or plus signs get square brackets.
    """
    text = _ANNOTATION_PATTERN.sub(_format_annotation, text)
    return _SHORT_PARENTHESIS_PATTERN.sub(
        lambda match: "".join(f" ({word}) " for word in match[1].split()), text
    )


def _format_annotation(match: re.Match[str]) -> str:
    if bracketed := match["bracketed"]:
        opening, content, closing = bracketed[0], bracketed[1:-1], bracketed[-1]
    else:
        opening, content, closing = "[", match["unclear"] or match["starred"] or match["sphinx"] or "", "]"
    return f" {opening}{'_'.join(content.split()) or 'inaudible'}{closing} "
