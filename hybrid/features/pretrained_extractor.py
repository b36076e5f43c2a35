"""The hidden states of a pretrained speech encoder as features."""

import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from hybrid.core.errors import HybridError, require_extra
from hybrid.core.hashing import hash_values
from hybrid.core.options import AUTO, define_option
from hybrid.corpus.audio import FULL_SCALE, WIDEBAND_RATE_HZ
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_manifest import hash_contents
from hybrid.features.extractor import FeatureExtractor

if TYPE_CHECKING:
    from hybrid.features.huggingface_encoder import HuggingFaceEncoder

_FRAMES_PER_ENCODER_FRAME = 2
# A chunk with its left and right context fits within Whisper's limit of 30 s.
_CHUNK_FRAMES = 2400
_CONTEXT_FRAMES = 200


@dataclass(frozen=True)
class PretrainedOptions:
    """Options of features from a pretrained Whisper or wav2vec 2.0 encoder."""

    pretrained: str = define_option(
        "openai/whisper-small", "Hugging Face name or local directory of a Whisper or wav2vec 2.0 model"
    )
    layers: str = define_option(
        AUTO, "layers whose outputs are concatenated, such as '9 12'; auto depends on the model type"
    )
    revision: str = define_option("", "commit hash of the model; the default is the latest")

    sample_rate: ClassVar[int] = WIDEBAND_RATE_HZ
    pitch: ClassVar[bool] = False
    is_causal: ClassVar[bool] = False

    @property
    def is_local_directory(self) -> bool:
        """Whether `pretrained` is a directory and not a Hugging Face name."""
        return Path(self.pretrained).is_dir()

    def with_pinned_revision(self) -> Self:
        """Return a copy whose `revision` is a commit hash, or the content hash of a local directory.

        A network that is trained on these features is valid only with exactly the same encoder weights.
        """
        if not self.is_local_directory:
            with require_extra("hf"):
                from hybrid.features.huggingface_encoder import fetch_latest_revision

            return replace(self, revision=self.revision or fetch_latest_revision(self.pretrained))
        directory = Path(self.pretrained).resolve()
        return replace(self, pretrained=str(directory), revision=hash_values(hash_contents(directory)))


class PretrainedExtractor(FeatureExtractor):
    """Compute float16 features with a pretrained encoder, which is loaded on first use.

    Encoder frames are 20 ms apart, so each is repeated to give two feature frames.
    """

    def __init__(self, options: PretrainedOptions, device: DeviceOptions) -> None:
        super().__init__(options.sample_rate)
        self._options = options
        self._device = device
        self._load_lock = threading.Lock()

    @cached_property
    def _encoder(self) -> HuggingFaceEncoder:
        with require_extra("hf"):
            from hybrid.features.huggingface_encoder import HuggingFaceEncoder

        options = self._options
        if options.is_local_directory and options.with_pinned_revision().revision != options.revision:
            raise HybridError(
                f"the files in {options.pretrained} have changed: their hash differs from revision "
                f"'{options.revision}' of these features. Restore them."
            )
        return HuggingFaceEncoder(options.pretrained, options.revision, options.layers, self._device)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the (time, dim) features of 16 kHz `samples` on the 16-bit scale (±32768)."""
        with self._load_lock:
            encoder = self._encoder
        frame_count = self.count_frames(len(samples))
        chunks = [np.empty((0, encoder.output_dim), np.float16)]
        for start in range(0, frame_count, _CHUNK_FRAMES):
            stop = min(start + _CHUNK_FRAMES, frame_count)
            context_start = max(start - _CONTEXT_FRAMES, 0)
            context_stop = stop + _CONTEXT_FRAMES
            chunk_samples = samples[context_start * self._frame_shift : context_stop * self._frame_shift]
            hidden_states = encoder(chunk_samples / np.float32(FULL_SCALE))
            encoder_frames = (np.arange(start, stop) - context_start) // _FRAMES_PER_ENCODER_FRAME
            chunks.append(hidden_states.take(encoder_frames, axis=0, mode="clip"))
        return np.concatenate(chunks)
