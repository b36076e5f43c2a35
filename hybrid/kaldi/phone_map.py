"""The mapping from the phone ids of a Kaldi lang directory to those of a `PhoneSet`."""

from pathlib import Path

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.text_io import read_text
from hybrid.lang.phones import OPTIONAL_SILENCE, SILENCE, SPOKEN_NOISE, PhoneSet
from hybrid.lang.symbol_table import read_symbols


def read_phone_map(phones_file: Path, max_kaldi_id: int, phones: PhoneSet) -> np.ndarray:
    """Return the id in `phones` for each Kaldi phone id up to `max_kaldi_id`, or 0 where there is none.

    Kaldi's silence phones are those that `phones_file` lists both with and without word-position suffixes.
    Between words they become the optional silence. In a word, one that `phones` lacks becomes SIL if it is
    Kaldi's optional silence and else SPN, as when a dict directory is read.

    Raises:
        FileError: `phones_file` doesn't cover the ids, or its phones are not word-position-dependent.
    """
    kaldi_symbols = read_symbols(phones_file)
    symbols = [kaldi_symbols.get(kaldi_id, "") for kaldi_id in range(1, max_kaldi_id + 1)]
    if "" in symbols:
        message = f"it has no phone {symbols.index('') + 1}. Use the phones.txt of the Kaldi model's lang."
        raise FileError(phones_file, None, message)
    if not any(symbol.endswith("_S") for symbol in symbols):
        message = (
            "its phones have no word-position suffixes, so the alignments have no word boundaries. "
            "Prepare Kaldi's lang with --position-dependent-phones true, or realign with steps/align_si.sh."
        )
        raise FileError(phones_file, None, message)
    silence_names = [symbol for symbol in symbols if f"{symbol}_S" in symbols]
    optional_silence = _find_optional_silence(phones_file, silence_names)

    phone_ids = {symbol: phone_id for phone_id, symbol in enumerate(phones.symbols)}
    phone_map = np.zeros(max_kaldi_id + 1, np.int32)
    for kaldi_id, symbol in enumerate(symbols, 1):
        name, _, position = symbol.rpartition("_")
        if symbol in silence_names:
            phone_map[kaldi_id] = OPTIONAL_SILENCE
        elif symbol in phone_ids:
            phone_map[kaldi_id] = phone_ids[symbol]
        elif name in silence_names:
            target_name = SILENCE if name == optional_silence else SPOKEN_NOISE
            phone_map[kaldi_id] = phone_ids.get(f"{target_name}_{position}", 0)
    return phone_map


def _find_optional_silence(phones_file: Path, silence_names: list[str]) -> str:
    """Return the optional silence of the lang directory. The default is `sil`, or else the first silence."""
    path = phones_file.parent / "phones/optional_silence.txt"
    if path.is_file():
        return read_text(path).strip()
    return min(silence_names, key=lambda name: name.upper() != SILENCE, default="")
