"""The feature pipeline from audio to an acoustic model's input, shared by training and decoding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.execution.device_options import DeviceOptions
from hybrid.features.audio_samples import to_extractor_samples
from hybrid.features.chunking import FeatureChunker, ReceptiveField
from hybrid.features.cmvn import CAUSAL_SCOPES, Cmvn
from hybrid.features.enhancement.denoising_autoencoder import FeatureDenoiser
from hybrid.features.extractor import FeatureExtractor
from hybrid.features.registry import (
    FeatureOptions,
    get_feature_type,
    make_extractor,
    parse_feature_options,
    serialize_feature_options,
)
from hybrid.features.transforms import splice_frames

_HEADER_FILE_NAME = "front_end.json"
_TENSOR_FILE_NAME = "front_end.safetensors"


@dataclass(frozen=True)
class FeaturePipeline:
    """Feature extraction, CMVN, denoising, splicing and a linear projection, in that order.

    Attributes:
        feature_options: The feature type and its options.
        cmvn: The normalization of the extractor's output.
        splice_context: The number of frames spliced on each side before the projection.
        projection: A (dim, spliced_dim) matrix for deltas, LDA or PCA, or None.
        denoiser: An autoencoder for the normalized features, or None.
        device: The device of a pretrained encoder. It is not saved.
    """

    feature_options: FeatureOptions
    cmvn: Cmvn
    splice_context: int = 0
    projection: np.ndarray | None = None
    denoiser: FeatureDenoiser | None = None
    device: DeviceOptions = DeviceOptions()

    def __call__(
        self, features: Sequence[ArrayLike], speakers: Sequence[str] | None = None
    ) -> list[np.ndarray]:
        """Transform extracted or stored `features`, and return one (time, dim) array per utterance.

        Args:
            features: One array or tensor of shape (time, extractor_dim) per utterance.
            speakers: One id per utterance; by default, all differ. Speaker CMVN pools the utterances of
                one call, so pass all of a speaker's utterances at once.
        """
        return [self._transform_frames(frames) for frames in self.cmvn(features, speakers)]

    def compute_features(self, samples: ArrayLike, rate_hz: int) -> np.ndarray:
        """Run the whole pipeline on one utterance, and return its (time, dim) features.

        `samples` is an array or tensor of shape (time,) or (time, channels) at `rate_hz`: int16, or floats
        in [-1, 1]. The fMLLR transform of a SAT model is estimated during decoding, and is not applied.
        """
        extractor_samples = to_extractor_samples(samples, rate_hz, self.extractor.rate_hz)
        return self([self.extractor(extractor_samples)])[0]

    def create_stream(self) -> Callable[[np.ndarray, bool], np.ndarray]:
        """Return a function from a recording's next `samples` and `is_last` to its next (time, dim) frames.

        The samples are in the format that `extractor` takes. The pipeline must satisfy `can_stream`.
        """
        extract_chunk = self.extractor.create_stream()
        normalize_chunk = self.cmvn.create_stream()
        context = self.splice_context + (self.denoiser.splice_context if self.denoiser else 0)
        chunker = FeatureChunker(ReceptiveField(past=context, future=context))

        def accept_samples(samples: np.ndarray, is_last: bool) -> np.ndarray:
            frames = normalize_chunk(extract_chunk(samples))
            if not context:
                return self._transform_frames(frames)
            outputs = [self._transform_frames(frames[:0])]  # sets the shape if no chunk is complete
            for chunk in chunker(frames, is_last):
                outputs.append(self._transform_frames(chunk.frames)[chunk.output_slice])
            return np.concatenate(outputs)

        return accept_samples

    @cached_property
    def extractor(self) -> FeatureExtractor:
        """The extractor for `feature_options`."""
        return make_extractor(self.feature_options, self.device)

    @property
    def feature_type(self) -> str:
        """The name of the feature type, such as "fbank"."""
        return get_feature_type(self.feature_options)

    @property
    def dim(self) -> int:
        """The dimension of the output frames."""
        return len(self.cmvn.mean if self.projection is None else self.projection)

    @property
    def can_stream(self) -> bool:
        """Whether both the extractor and the CMVN scope are causal."""
        return self.cmvn.scope in CAUSAL_SCOPES and self.feature_options.is_causal

    def _transform_frames(self, frames: np.ndarray) -> np.ndarray:
        """Apply the stages that follow CMVN."""
        if self.denoiser:
            frames = self.denoiser(frames)
        if self.splice_context:
            frames = splice_frames(frames, self.splice_context)
        if self.projection is not None:
            frames = frames @ self.projection.T
        return frames

    def save(self, directory: str | Path) -> None:
        """Write `front_end.json` and `front_end.safetensors` into the existing `directory`."""
        directory = Path(directory)
        save_header(
            directory / _HEADER_FILE_NAME,
            features=serialize_feature_options(self.feature_options),
            cmvn={"scope": self.cmvn.scope, "prior_frames": self.cmvn.prior_frames},
            context=self.splice_context,
        )
        tensors = {"mean": self.cmvn.mean, "deviation": self.cmvn.stddev}
        if self.projection is not None:
            tensors["projection"] = self.projection
        if self.denoiser:
            tensors |= self.denoiser.tensors
        save_tensors(directory / _TENSOR_FILE_NAME, tensors)

    @classmethod
    def load(cls, directory: str | Path, device: DeviceOptions = DeviceOptions()) -> Self:
        """Load the pipeline of the model in `directory`. A pretrained encoder will run on `device`."""
        directory = Path(directory)
        header = load_header(directory / _HEADER_FILE_NAME)
        tensors = load_tensors(directory / _TENSOR_FILE_NAME)
        return cls(
            feature_options=parse_feature_options(**header["features"]),
            cmvn=Cmvn(mean=tensors["mean"], stddev=tensors["deviation"], **header["cmvn"]),
            splice_context=header["context"],
            projection=tensors.get("projection"),
            denoiser=FeatureDenoiser.from_tensors(tensors),
            device=device,
        )
