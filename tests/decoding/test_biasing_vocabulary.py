from types import SimpleNamespace

from hybrid.decoding.contextual_biasing import BiasingVocabulary, get_single_word_phrase_ids
from hybrid.lang.lexicon import Pronunciation


def test_closed_vocabulary_allows_graph_words_that_are_whole_phrases():
    words = ["<eps>", "ab", "bad", "cab", "dec"]
    lang = SimpleNamespace(words=words, word_to_id={word: word_id for word_id, word in enumerate(words)})
    phrases = [("ab",), ("bad", "cab"), ("dec",), ("taxi",)]
    allowed_ids = get_single_word_phrase_ids(phrases, [Pronunciation("dec", ("d",))], lang)
    vocabulary = BiasingVocabulary(lang, ["taxi"], is_closed=True, allowed_lang_ids=allowed_ids)
    allowed_words = [
        vocabulary.get_word(word_id) for word_id in range(1, 6) if vocabulary.is_allowed(word_id)
    ]
    assert allowed_words == ["ab", "taxi"]
