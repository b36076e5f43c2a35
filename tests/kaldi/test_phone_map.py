import pytest

from hybrid.core.errors import HybridError
from hybrid.kaldi.phone_map import read_phone_map
from hybrid.lang.phones import PhoneSet
from hybrid.lang.symbol_table import write_symbols

SUFFIXES = ["_B", "_E", "_I", "_S"]


def map_symbols(directory, silence_names, model_names):
    """Write phones.txt as prepare_lang.sh does, and return the symbol that each of its symbols maps to."""
    symbols = [name + suffix for name in silence_names for suffix in ["", *SUFFIXES]]
    symbols += [name + suffix for name in ("a", "b") for suffix in SUFFIXES]
    write_symbols(directory / "phones.txt", ["<eps>", *symbols, "#0"])
    phones = PhoneSet.from_names(model_names)
    phone_map = read_phone_map(directory / "phones.txt", len(symbols), phones)
    return {symbol: phones.symbols[phone_id] for symbol, phone_id in zip(symbols, phone_map[1:], strict=True)}


@pytest.mark.parametrize(
    ("silence_names", "optional_silence", "noise"),
    [
        (["SIL", "SPN", "NSN"], "SIL", "NSN"),
        (["lau", "sil"], "sil", "lau"),
        (["pau", "<v_s>"], "pau", "<v_s>"),
    ],
)
def test_silence_phones_map_to_sil_and_spn(tmp_path, silence_names, optional_silence, noise):
    mapping = map_symbols(tmp_path, silence_names, ["a"])
    assert mapping[optional_silence] == "SIL"
    assert mapping[f"{optional_silence}_S"] == "SIL_S"
    assert mapping[f"{noise}_B"] == "SPN_B"
    assert mapping["a_E"] == "a_E"
    assert mapping["b_E"] == "<eps>"


def test_optional_silence_is_read_from_lang_directory(tmp_path):
    (tmp_path / "phones").mkdir()
    (tmp_path / "phones/optional_silence.txt").write_text("sp\n")
    mapping = map_symbols(tmp_path, ["sil", "sp"], ["a"])
    assert (mapping["sp_S"], mapping["sil_S"]) == ("SIL_S", "SPN_S")


def test_silence_phone_in_model_inventory_is_not_remapped(tmp_path):
    assert map_symbols(tmp_path, ["SIL", "NSN"], ["a", "NSN"])["NSN_S"] == "NSN_S"


@pytest.mark.parametrize(("max_kaldi_id", "message"), [(2, "no word-position suffixes"), (3, "no phone 3")])
def test_unusable_phone_table_is_rejected(tmp_path, max_kaldi_id, message):
    write_symbols(tmp_path / "phones.txt", ["<eps>", "sil", "a"])
    with pytest.raises(HybridError, match=message):
        read_phone_map(tmp_path / "phones.txt", max_kaldi_id, PhoneSet.from_names("a"))
