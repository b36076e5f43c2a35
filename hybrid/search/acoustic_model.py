"""The interface between acoustic models and the search (Kaldi's `DecodableInterface`)."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hybrid.features.chunking import FeatureChunk, FeatureChunker, ReceptiveField, score_chunks


class AcousticModel(ABC):
    """Maps features to pdf log-likelihoods, which are defined up to an additive constant per frame."""

    @property
    @abstractmethod
    def pdf_count(self) -> int:
        """The number of columns in the score matrix."""

    @property
    @abstractmethod
    def parameter_count(self) -> int:
        """The number of model parameters."""

    @property
    @abstractmethod
    def geometry(self) -> ReceptiveField:
        """The context and subsampling that determine how features are split into chunks."""

    @abstractmethod
    def score_batch(self, features: np.ndarray) -> np.ndarray:
        """Map `features` (batch, time, dim) to log-likelihoods (batch, output_frames, pdf_count)."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write the model's files into the existing `directory`."""

    def iterate_scores(self, features: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the log-likelihoods of one utterance's `features` (time, dim), chunk by chunk.

        Each array is float32 with shape (output_frames, pdf_count).
        """
        for chunk in FeatureChunker(self.geometry)(features, is_last=True):
            yield self.score_batch(chunk.frames[None])[0, chunk.output_slice]

    def score_chunks(self, chunks: Sequence[FeatureChunk]) -> list[np.ndarray]:
        """Score `chunks` in batches and return one (output_frames, pdf_count) array per chunk."""
        return score_chunks(chunks, self.geometry, self.score_batch)
