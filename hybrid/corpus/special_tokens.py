"""The symbols that have a special meaning in lexicons, language models and transcripts."""

EPSILON = "<eps>"
SENTENCE_START = "<s>"
SENTENCE_END = "</s>"
UNKNOWN_WORD = "<unk>"

# These cannot be words. `#0` is the disambiguation symbol on the backoff arcs of G.
RESERVED_SYMBOLS = (EPSILON, SENTENCE_START, SENTENCE_END, "#0")


def normalize_unknown_word(word: str) -> str:
    """Return `UNKNOWN_WORD` if `word` is `<UNK>`, which some toolkits use instead, and `word` otherwise."""
    return UNKNOWN_WORD if word == "<UNK>" else word
