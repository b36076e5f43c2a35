import numpy as np
import pytest

from hybrid.graph.decoding_graph import compile_graph
from hybrid.graph.hclg import compose_hclg, compose_lg
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.lexicon import Pronunciation
from hybrid.lang.tokenizer import Tokenizer, train_subwords
from hybrid.lm.kneser_ney import train_kneser_ney
from hybrid.search.beam_search import BeamSearch
from hybrid.search.token_passing import BeamSearchConfig

SENTENCE = ["SILO", "too", "中", "文", "it's", "谢", "谢", "to"]


@pytest.fixture
def token_lang():
    """A Lang for the words to, too and zoo, whose tokens lack the letter z."""
    phone_lang = Lang.build([Pronunciation(word, ("x",)) for word in ("to", "too", "zoo")], {})
    return Tokenizer.from_words(["to"]).make_token_lang(phone_lang)


@pytest.mark.parametrize("subword_count", [0, 12])
def test_tokenizer_round_trips_mixed_script_sentence(subword_count):
    word_counts = dict.fromkeys([*SENTENCE, "tool", "toot", "SILK", "BASIL", "<unk>"], 20)
    subwords = train_subwords(word_counts, subword_count) if subword_count else []
    tokenizer = Tokenizer.from_words(word_counts, subwords)
    token_ids = tokenizer.encode(SENTENCE)
    assert tokenizer.decode(token_ids) == SENTENCE
    assert 0 not in token_ids
    if subword_count:
        assert len(token_ids) < 18
    else:
        assert len(token_ids) == 21


def test_token_lang_keeps_word_with_unknown_character_without_pronunciation(token_lang):
    assert "zoo" in token_lang.words
    assert "zoo" not in {entry.word for entry in token_lang.to_lexicon()}


@pytest.mark.parametrize(
    ("frame_labels", "expected_word"), [("_too", "to"), ("_to-o", "too"), ("-_tt-oo--", "to")]
)
def test_ctc_graph_requires_blank_between_repeated_tokens(token_lang, frame_labels, expected_word):
    phones = token_lang.phones
    transition_model = TransitionModel.from_ctc_topology(phones.names, phones.base_indices)
    lm = train_kneser_ney([["too"]] * 9, token_lang.words, 1)
    hclg = compose_hclg(compose_lg(token_lang, lm), transition_model)
    graph = compile_graph(hclg, transition_model.transition_id_to_pdf)
    pdfs = ["-?ot_".index(label) for label in frame_labels]  # blank, spoken noise, o, t, word start
    search = BeamSearch()
    search.init_decoding(graph, BeamSearchConfig(1, 99, 0, 99, 0))
    search.advance_decoding(20 * np.eye(5)[pdfs])
    assert [token_lang.words[word_id] for word_id in search.get_best_path().words] == [expected_word]
