"""Back-off n-gram language models: ARPA files, estimation, pruning, interpolation and perplexity."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.lm.arpa import write_arpa
    from hybrid.lm.entropy_pruning import prune_ngrams
    from hybrid.lm.interpolate import interpolate_models, tune_interpolation_weights
    from hybrid.lm.kneser_ney import train_kneser_ney
    from hybrid.lm.loader import load_lm
    from hybrid.lm.ngram import NgramModel
    from hybrid.lm.perplexity import Perplexity, compute_perplexity, compute_word_log_probs
    from hybrid.lm.tokenized_text import TokenizedText

__all__ = [
    "NgramModel",
    "Perplexity",
    "TokenizedText",
    "compute_perplexity",
    "compute_word_log_probs",
    "interpolate_models",
    "load_lm",
    "prune_ngrams",
    "train_kneser_ney",
    "tune_interpolation_weights",
    "write_arpa",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.lm.arpa": ["write_arpa"],
        "hybrid.lm.entropy_pruning": ["prune_ngrams"],
        "hybrid.lm.interpolate": ["interpolate_models", "tune_interpolation_weights"],
        "hybrid.lm.kneser_ney": ["train_kneser_ney"],
        "hybrid.lm.loader": ["load_lm"],
        "hybrid.lm.ngram": ["NgramModel"],
        "hybrid.lm.perplexity": ["Perplexity", "compute_perplexity", "compute_word_log_probs"],
        "hybrid.lm.tokenized_text": ["TokenizedText"],
    },
)
