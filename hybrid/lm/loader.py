"""Loading an n-gram model from either of its stored forms."""

from pathlib import Path

from hybrid.lm.arpa import read_arpa
from hybrid.lm.ngram import NgramModel


def load_lm(path: str | Path) -> NgramModel:
    """Read the ARPA file at `path`, or memory-map the LM in a compiled LM directory or a graph directory."""
    path = Path(path)
    return NgramModel.load(path) if path.is_dir() else read_arpa(path)
