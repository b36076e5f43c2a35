"""Normalizing transcripts to a vocabulary."""

# ruff: noqa: RUF001

import unicodedata

import numpy as np
import pytest

from hybrid.corpus.text_normalization import TextNormalizer

VOCABULARY = [
    "IT'S",
    "A",
    "WELL",
    "KNOWN",
    "CAFÉ",
    "U.S.",
    "'EM",
    "X-RAY",
    "<unk>",
    "C++",
    "北京",
    "us",
    "US",
]


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("It\u2019s a well-known caf\u00e9.", "IT'S A WELL KNOWN CAFÉ"),
        ("\u201cWell,\u201d\u2014'a' x-ray... (known)!", "WELL A X-RAY (KNOWN)"),
        ("u.s., 'em - c++ <UNK> [noise], us US", "U.S. 'EM C++ <unk> [noise] us US"),
        ("well,known--a zebra's high-five? 3.5%", "WELL KNOWN A ZEBRA'S HIGH-FIVE 3.5%"),
        ("我在北京\uff0c用\uff41和well。", "我 在 北京 用 A 和 WELL"),
        ('{breath} "[noise]" !SIL [door slams]. 3,000', "{breath} [noise] !SIL [door_slams] 3,000"),
        ("... \u2014 ?", ""),
    ],
)
def test_normalizer_matches_vocabulary_case_and_punctuation(transcript, expected):
    assert TextNormalizer(VOCABULARY)(transcript.split()) == tuple(expected.split())


def test_normalizer_without_vocabulary_uses_majority_case():
    assert TextNormalizer([], ["The", "cat", "I", "saw"])(["The", "END."]) == ("the", "end")
    assert TextNormalizer([], ["THE", "CAT", "<unk>"])(["The", "end."]) == ("THE", "END")


def test_normalizer_removes_random_case_punctuation_and_unicode_variation():
    rng = np.random.default_rng(0)
    normalizer = TextNormalizer(VOCABULARY)
    templates = ["{}", "{},", '"{}"', "{}).", "\u2018{}\u2019", "{}?!", "- {}", "{}\u2026"]
    for _ in range(300):
        expected_words = rng.choice(VOCABULARY[:5], 4).tolist()
        transcript = []
        for word in expected_words:
            variant = rng.choice([word, word.lower(), word.title(), word.replace("'", "\u2019")])
            punctuated_word = rng.choice(templates).format(variant)
            transcript += unicodedata.normalize(rng.choice(["NFC", "NFD"]), punctuated_word).split()
        assert normalizer(transcript) == tuple(expected_words)


def test_normalizer_is_idempotent():
    rng = np.random.default_rng(0)
    normalizer = TextNormalizer(VOCABULARY)
    for _ in range(300):
        random_word = "".join(rng.choice(list("aA'-.,<>[]中\u2019é"), 5))
        normalized_words = normalizer([random_word])
        assert normalizer(normalized_words) == normalized_words


@pytest.mark.parametrize(
    ("vocabulary", "transcript", "expected"),
    [
        ("sık sik ışık izmir instagram", "SIK Işık İzmir Instagram SIĞ", "sık ışık izmir instagram sığ"),
        ("SIK SİK İZMİR", "sık sik izmir dil", "SIK SİK İZMİR DİL"),
        ("izmir", "İzmir İzmit", "izmir izmit"),
        ("masse maße straße", "Maße MASSE STRASSE", "maße masse straße"),
        ("ano año", "Año añó", "año año"),
        ("ano niño", "año", "año"),
        ("cafe coeur", "Café cœur", "cafe coeur"),
        ("все елка мой", "всё Ёлка мо́й мои", "все елка мой мои"),
        ("كتب الى", "كَتَبَ كتـــب \u200fكتب إلى", "كتب كتب كتب الى"),
        ("عِلْم عَلَم", "عَلَم علم", "عَلَم علم"),
        ("שלום", "שָׁלוֹם", "שלום"),
        ("می\u200cروم کتاب ها", "ميروم كتاب\u200cها", "می\u200cروم کتاب ها"),
        ("d' j' ai abord est ce", "D\u2019abord j'ai est-ce l'ai", "d' abord j' ai est ce l'ai"),
        ("cat 's", "cat's", "cat 's"),
        ("cat cats' 's s dog's", "cat's cats's", "cat's cats's"),
        ("col·legi s:t", "Col·legi, S:t. il·lusió", "col·legi s:t il·lusió"),
        ("a", "2,75 a, 7:15; 3/4 -4. ½ €9", "2,75 a 7:15 3/4 -4 ½ €9"),
        ("猫 が 時々 走り 走 ます", "猫が時々走ります。犬とタマ", "猫 が 時々 走り ます 犬 とタマ"),
        ("เขา กิน ข้าว คำ", "เขากินข้าว เขา\u200bกิน ค\u0e4d\u0e32", "เขา กิน ข้าว เขา กิน คำ"),
        ("", "จำ ได้ ลาว\u200bຄຳ", "จำ ได้ ลาว ຄຳ"),
    ],
)
def test_normalizer_makes_minimal_change_in_any_script(vocabulary, transcript, expected):
    assert TextNormalizer(vocabulary.split())(transcript.split()) == tuple(expected.split())


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("(laughs) go *sighs* on ((mumbles))", "(laughs) go [sighs] on [mumbles]"),
        (
            "go [crosstalk 00:12:01]. <loud noise> ++UM++ ++AH++",
            "go [crosstalk_00:12:01] <loud_noise> ++UM++ [AH]",
        ),
        ("[00:01:02] Speaker 2: go on. SPEAKER_03: Go", "go on go"),
        ("Ann Lee: go on", "go on"),
        ("HOST: Go on", "go on"),
        ("Noise: go on", "noise go on"),
        ("go (on and on and on)", "go on and on and on"),
        ("(Um,) %HESITATION {Go on / @ / go}", "(um) %HESITATION { go on / @ / go }"),
        ("ignore_time_segment_in_scoring", "IGNORE_TIME_SEGMENT_IN_SCORING"),
    ],
)
def test_annotations_and_labels_are_not_lexical_words(transcript, expected):
    normalizer = TextNormalizer(["go", "on", "noise", "laughs", "sighs", "speaker", "host", "++UM++"])
    assert normalizer(transcript.split()) == tuple(expected.split())
    assert normalizer(expected.split()) == tuple(expected.split())
