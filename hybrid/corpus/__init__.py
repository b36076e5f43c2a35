"""Datasets: loading utterances and their audio, splitting, text normalization, and Kaldi data directories."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.core.errors import FileError
    from hybrid.corpus.audio import AudioError, read_audio, read_duration_s
    from hybrid.corpus.datadir import write_data_dir
    from hybrid.corpus.loader import load_dataset
    from hybrid.corpus.split import split_train_dev
    from hybrid.corpus.text_normalization import TextNormalizer
    from hybrid.corpus.utterance import Recording, Utterance

__all__ = [
    "AudioError",
    "FileError",
    "Recording",
    "TextNormalizer",
    "Utterance",
    "load_dataset",
    "read_audio",
    "read_duration_s",
    "split_train_dev",
    "write_data_dir",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.core.errors": ["FileError"],
        "hybrid.corpus.audio": ["AudioError", "read_audio", "read_duration_s"],
        "hybrid.corpus.datadir": ["write_data_dir"],
        "hybrid.corpus.loader": ["load_dataset"],
        "hybrid.corpus.split": ["split_train_dev"],
        "hybrid.corpus.text_normalization": ["TextNormalizer"],
        "hybrid.corpus.utterance": ["Recording", "Utterance"],
    },
)
