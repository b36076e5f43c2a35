import pytest

from hybrid.core.errors import FileError
from hybrid.kaldi.dict_directory import read_pronunciations, write_dict_directory
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation, make_grapheme_lexicon, read_lexicon, read_word_list


def read_lexicon_text(tmp_path, text, file_name="lexicon.txt"):
    (tmp_path / file_name).write_text(text)
    return read_lexicon(tmp_path / file_name)


def test_read_lexicon_handles_variants_comments_and_duplicates(tmp_path):
    text = ";;; a comment\nA\tAH\r\nA(2)  EY # stressed\n\nA AH\n<UNK> SPN\nONE 1 2\n"
    expected = [("A", ("AH",), 1), ("A", ("EY",), 1), ("<unk>", ("SPN",), 1), ("ONE", ("1", "2"), 1)]
    assert read_lexicon_text(tmp_path, text) == expected


@pytest.mark.parametrize("file_name", ["lexiconp.txt", "anything.txt"])
def test_read_lexicon_parses_probabilities(tmp_path, file_name):
    lexicon = read_lexicon_text(tmp_path, "a 1 AH\na 0.25 EY\n", file_name)
    assert lexicon == [("a", ("AH",), 1), ("a", ("EY",), 0.25)]


def test_read_lexicon_parses_integer_as_probability_only_in_lexiconp(tmp_path):
    assert read_lexicon_text(tmp_path, "a 1 2 3\n") == [("a", ("1", "2", "3"), 1)]
    assert read_lexicon_text(tmp_path, "a 1 2 3\n", "lexiconp.txt") == [("a", ("2", "3"), 1)]


def test_read_lexicon_keeps_first_duplicate(tmp_path):
    assert read_lexicon_text(tmp_path, "a 0.5 AH\na(2) 0.25 AH\n") == [("a", ("AH",), 0.5)]


def test_underflowing_probability_is_clamped_in_lang_and_dict_directory(tmp_path):
    lang = Lang.build(read_lexicon_text(tmp_path, "a 1e-60 AH\n"), {})
    assert lang.pronunciation_costs.max() < 100
    write_dict_directory(tmp_path / "dict", lang)
    assert read_pronunciations(tmp_path / "dict") == [("<unk>", ("SPN",), 1), ("a", ("AH",), 1e-6)]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a AH\nb\n", ":2: 'b' has no phones"),
        ("<s> SIL\n", ":1: .*reserved"),
        ("#0(2) SIL\n", ":1: '#0' is reserved"),
        ("a 0.99 0.2 AH\n", ":1: '0.2' is not a phone"),
        ("a 0.5 A\nb B\n", ":2:"),
        ("", "empty"),
    ],
)
def test_read_lexicon_reports_error_with_line_number(tmp_path, text, expected_message):
    with pytest.raises(FileError, match=expected_message):
        read_lexicon_text(tmp_path, text)


def test_grapheme_lexicon_drops_punctuation_and_nonspeech_tokens():
    lexicon = make_grapheme_lexicon(["Don't", "[noise]", "--", "né"])
    assert lexicon == [("Don't", tuple("dont"), 1), ("né", tuple("né"), 1)]


def test_grapheme_lexicon_keeps_combining_marks():
    assert len({entry.phones for entry in make_grapheme_lexicon(["कम", "कमी", "काम"])}) == 3


def test_grapheme_lexicon_omits_words_with_other_letters():
    assert make_grapheme_lexicon(["ab", "ax"], letters="ab") == [("ab", ("a", "b"), 1)]


def test_loaded_lang_has_position_dependent_phones_and_unknown_word(tmp_path):
    Lang.build([Pronunciation("cat", ("k", "a", "t")), Pronunciation("a", ("a",))], {}).save(tmp_path)
    lang = Lang.load(tmp_path)
    _, pronunciation_ids = lang.variants.gather_rows(lang.words_to_ids(["cat", "a", "dog"]))
    _, phone_ids = lang.pronunciations.gather_rows(pronunciation_ids)
    assert [lang.phones.symbols[phone_id] for phone_id in phone_ids] == ["k_B", "a_I", "t_E", "a_S", "SPN_S"]


def test_read_lexicon_parses_mfa_dictionary(tmp_path):
    text = (
        "<eps>\t1.0\t0.0\t0.0\t0.0\tsil\n<unk>\t0.99\t0.3\t1.7\t0.8\tspn\n"
        "the\t0.5\t0.01\t2\t1\tð ə\nthee\tð i\n[laughter]\tspn\n"
    )
    assert read_lexicon_text(tmp_path, text, "english.dict") == [
        ("<unk>", ("SPN",), 0.99),
        ("the", ("ð", "ə"), 0.5),
        ("thee", ("ð", "i"), 1),
        ("[laughter]", ("SPN",), 1),
    ]


@pytest.mark.parametrize(
    "header",
    [
        "Word\tIPA",
        "word probability phones",
        "Wort Aussprache",
        "# my own lexicon",
        "Small lexicon\nword pron",
    ],
)
def test_read_lexicon_skips_header_with_warning(tmp_path, caplog, header):
    lexicon = read_lexicon_text(tmp_path, f"{header}\ntea T IY\neat IY T\n")
    assert lexicon == [("tea", ("T", "IY"), 1), ("eat", ("IY", "T"), 1)]
    assert "lexicon.txt:1: no other word has the phone" in caplog.text


@pytest.mark.parametrize(
    "line", ["word W ER D", "seven seven", "[noise] NOISE", "# P AW N D", "a AH\t# note"]
)
def test_read_lexicon_keeps_first_entry_with_unique_phones(tmp_path, caplog, line):
    assert read_lexicon_text(tmp_path, f"{line}\ntea T IY\neat IY T\n")[0].word == line.split()[0]
    assert not caplog.text


def test_read_lexicon_warns_about_word_among_phones(tmp_path, caplog):
    read_lexicon_text(tmp_path, "tea T IY\neat IY T\ntea time T IY T AY M\n")
    assert ":3: no other word has the phone 'time'" in caplog.text


@pytest.mark.parametrize("separator", ["\t", " "])
def test_read_lexicon_joins_words_before_tab(tmp_path, separator):
    lexicon = read_lexicon_text(tmp_path, f"ice tea(2)\tAY S T IY\ntea{separator}T IY\neat{separator}IY T\n")
    assert lexicon[0] == ("ice_tea", ("AY", "S", "T", "IY"), 1)
    assert read_word_list(tmp_path / "lexicon.txt") == ["ice_tea", "tea", "eat"]


@pytest.mark.parametrize("text", ["tea T\tIY\neat IY\tT\n", "tea 1.0\tT IY\neat 1\tIY T\n"])
def test_read_lexicon_does_not_end_word_at_tab_after_phone_or_probability(tmp_path, text):
    assert read_lexicon_text(tmp_path, text) == [("tea", ("T", "IY"), 1), ("eat", ("IY", "T"), 1)]


def test_grapheme_lexicon_omits_words_with_digits():
    assert make_grapheme_lexicon(["42", "mp3", "٤٢", "½", "m²", "on"]) == [("on", ("o", "n"), 1)]
