import re

import numpy as np
import pytest

from hybrid.lang.g2p import G2p
from hybrid.lang.lexicon import Pronunciation

REWRITE_RULES = {"sh": "SH", "x": "K S", "c(?=[ei])": "S", "c": "K", "e$": ""}
SYLLABLES = [onset + vowel for onset in ["sh", *"xcstmb"] for vowel in "aeio"]


def apply_rules(word):
    """Return the phones of `word` under REWRITE_RULES. Every other letter maps to its uppercase form."""
    for pattern, phones in REWRITE_RULES.items():
        word = re.sub(pattern, f" {phones} ", word)
    return tuple(re.sub("[a-z]", lambda letter: f" {letter[0].upper()} ", word).split())


def parse_lexicon(*lines):
    return [Pronunciation(word, tuple(phones)) for word, *phones in map(str.split, lines)]


@pytest.fixture(scope="module")
def words():
    rng = np.random.default_rng(0)
    return list(dict.fromkeys("".join(rng.choice(SYLLABLES, rng.integers(2, 5))) for _ in range(900)))


@pytest.fixture(scope="module")
def g2p(words):
    """A model trained on all but the first 100 `words`."""
    return G2p.train([Pronunciation(word, apply_rules(word)) for word in words[100:]])


def test_g2p_generalizes_rewrite_rules_to_held_out_words(g2p, words):
    assert g2p.pronounce(words[:100]) == [Pronunciation(word, apply_rules(word)) for word in words[:100]]


def test_g2p_ignores_case_diacritics_and_punctuation(g2p):
    word_forms = ["coshi", "COSHI", "Cóshi", "co-shi!"]
    assert g2p.pronounce(word_forms) == [Pronunciation(word, apply_rules("coshi")) for word in word_forms]


def test_g2p_omits_nonspeech_tokens_unknown_letters_and_duplicates(g2p):
    lexicon = g2p.pronounce(["[ba]", "<s>", "", "--", "中文", "ba2", "baz", "ba", "ba"])
    assert [entry.word for entry in lexicon] == ["ba"]


def test_g2p_variants_are_distinct_and_sorted(g2p):
    variants = g2p.pronounce(["cace"], 3)
    assert len({entry.phones for entry in variants}) == 3
    assert 1 == variants[0].probability > variants[1].probability >= variants[2].probability > 0


def test_g2p_save_load_round_trip(g2p, tmp_path):
    g2p.save(tmp_path)
    assert G2p.load(tmp_path).pronounce(["cace"], 3) == g2p.pronounce(["cace"], 3)


def test_g2p_outputs_only_phones_of_lexical_training_words():
    training_lexicon = parse_lexicon("YES Y EH S", "NO N OW", "ON AA N", "SO S OW", "NET N EH T")
    g2p = G2p.train([*training_lexicon, *parse_lexicon("!SIL SIL", "[noise] NSN", "<unk> SPN")])
    assert g2p.pronounce(entry.word for entry in training_lexicon) == training_lexicon
    lexicon = g2p.pronounce(["nose", "toy", "lion", "no" * 300], 5)
    assert {entry.word for entry in lexicon} == {"nose", "toy", "no" * 300}
    training_phones = {phone for entry in training_lexicon for phone in entry.phones}
    assert {phone for entry in lexicon for phone in entry.phones} <= training_phones


def test_g2p_concatenates_han_character_pronunciations():
    g2p = G2p.train(parse_lexicon("中 zh o ng1", "国 g u o2", "人 r e n2", "啊 a1", "中国 zh o ng1 g u o2"))
    assert g2p.pronounce(["国人啊", "美国"]) == parse_lexicon("国人啊 g u o2 r e n2 a1")


@pytest.mark.parametrize("training_lexicon", [[], parse_lexicon("<unk> SPN")])
def test_g2p_without_training_words_returns_no_pronunciations(training_lexicon):
    assert G2p.train(training_lexicon).pronounce(["unk"]) == []
