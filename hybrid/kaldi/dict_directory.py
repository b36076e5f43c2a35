"""Reading and writing Kaldi's `dict` directories."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_text, split_words, write_lines
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation, read_lexicon
from hybrid.lang.phones import SILENCE, SPOKEN_NOISE

_MIN_WRITTEN_PROBABILITY = 1e-6  # smaller values would round to 0, which Kaldi and `read_lexicon` reject


def read_pronunciations(path: Path) -> list[Pronunciation]:
    """Read the lexicon file or Kaldi dict directory at `path`.

    A directory's optional silence phone is mapped to SIL, and its other silence phones to SPN. Of the
    pronunciations that this makes identical, the last is kept.
    """
    if not path.is_dir():
        return read_lexicon(path)
    lexicon_files = [path / name for name in ("lexiconp.txt", "lexicon.txt") if (path / name).exists()]
    if not lexicon_files:
        raise FileError(
            path, None, "it has no lexicon.txt or lexiconp.txt. Use a lexicon file or a Kaldi dict directory."
        )
    phone_map = dict.fromkeys(split_words(read_text(path / "silence_phones.txt")), SPOKEN_NOISE)
    phone_map |= dict.fromkeys(split_words(read_text(path / "optional_silence.txt")), SILENCE)
    pronunciations = {}
    for entry in read_lexicon(lexicon_files[0]):
        phones = tuple(phone_map.get(phone, phone) for phone in entry.phones)
        pronunciations[entry.word, phones] = entry._replace(phones=phones)
    return list(pronunciations.values())


def write_dict_directory(directory: Path, lang: Lang) -> None:
    """Write the lexicon and phone lists of `lang` into `directory`, for Kaldi's `prepare_lang.sh`."""
    directory.mkdir(exist_ok=True)
    pronunciations = lang.to_lexicon()
    silence_phones = [SILENCE, SPOKEN_NOISE]
    phones_by_root = defaultdict(list)
    for phone, root in zip(lang.phones.names, lang.phones.name_roots, strict=True):
        if phone not in silence_phones:
            phones_by_root[root].append(phone)
    tone_questions = [
        [lang.phones.names[index] for index in np.unique(lang.phones.base_indices[question])]
        for question in lang.phones.tone_questions
    ]
    lines_by_file_name = {
        "lexicon.txt": [" ".join([word, *phones]) for word, phones, _ in pronunciations],
        "lexiconp.txt": [
            " ".join([word, f"{max(probability, _MIN_WRITTEN_PROBABILITY):.6f}", *phones])
            for word, phones, probability in pronunciations
        ],
        "silence_phones.txt": silence_phones,
        "optional_silence.txt": [SILENCE],
        "nonsilence_phones.txt": [" ".join(phones) for phones in phones_by_root.values()],
        "extra_questions.txt": [" ".join(phones) for phones in [silence_phones, *tone_questions]],
    }
    for file_name, lines in lines_by_file_name.items():
        write_lines(directory / file_name, lines)
