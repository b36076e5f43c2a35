"""Hidden states of a Whisper or wav2vec 2.0 encoder. Importing this module imports torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars
from torch.nn.functional import gelu, layer_norm
from torch.overrides import TorchFunctionMode

from hybrid.core.command_mode import format_option_name, is_command_mode
from hybrid.core.errors import HybridError
from hybrid.core.options import AUTO
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.torch_device import TorchDevice, limit_torch_threads_for_decoding

# By model type, as fractions of the depth: the most phonetic layer, and a more lexical one.
_DEFAULT_DEPTH_FRACTIONS = {"whisper": (0.72, 1.0), "wav2vec2": (0.45, 0.8)}


class _PrivateRngMode(TorchFunctionMode):
    """Make `torch.rand` draw from a private generator, in the current thread only.

    wav2vec 2.0 draws its LayerDrop probabilities even in evaluation mode, where it ignores them.
    """

    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.rand:
            kwargs = {"generator": torch.Generator(), **kwargs}
        return func(*args, **kwargs)


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Disable transformers' warnings and progress bars. Restore them on exit unless `is_command_mode()`."""
    previous_verbosity = transformers.logging.get_verbosity()
    had_progress_bars = transformers.logging.is_progress_bar_enabled()
    had_download_progress_bars = not are_progress_bars_disabled()
    transformers.logging.set_verbosity_error()  # a warning would list the unused decoder's weights
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        if not is_command_mode():
            transformers.logging.set_verbosity(previous_verbosity)
            if had_progress_bars:
                transformers.logging.enable_progress_bar()  # also enables those of downloads
            if not had_download_progress_bars:
                disable_progress_bars()


@contextmanager
def _translate_load_errors(model_name: str) -> Iterator[None]:
    """Re-raise a failure to load `model_name` as a HybridError."""
    try:
        yield
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise HybridError(
            f"cannot load the pretrained encoder '{model_name}': {reason} "
            "Use a Whisper or wav2vec 2.0 model in safetensors format."
        ) from None


def fetch_latest_revision(model_name: str) -> str:
    """Return the commit hash of the latest revision of `model_name` on the Hugging Face Hub."""
    with _silence_transformers(), _translate_load_errors(model_name):
        *_, commit_hash, _ = hf_hub_download(model_name, "config.json").split("/")
    return commit_hash


class HuggingFaceEncoder:
    """A pretrained speech encoder, truncated after the last selected layer.

    Args:
        model_name: A Hugging Face model name or a local directory.
        revision: The commit hash to load. An empty string selects the latest.
        layers: One-based layer indices, separated by spaces or commas, or "auto".
        device: The device and precision to run on.
    """

    def __init__(self, model_name: str, revision: str, layers: str, device: DeviceOptions) -> None:
        torch_device = TorchDevice.from_options(device)
        load_arguments: dict[str, Any] = {"trust_remote_code": False, "revision": revision or None}
        # Weights that the checkpoint lacks are initialized from torch's global RNG.
        preserve_rng = torch.random.fork_rng(devices=[], enabled=not is_command_mode())
        with _silence_transformers(), _translate_load_errors(model_name), preserve_rng:
            config = transformers.AutoConfig.from_pretrained(model_name, **load_arguments)
            if config.model_type not in _DEFAULT_DEPTH_FRACTIONS:
                raise ValueError(f"its model_type is '{config.model_type}'.")
            self._preprocessor = transformers.AutoFeatureExtractor.from_pretrained(
                model_name, **load_arguments
            )
            dtype = torch.bfloat16 if torch_device.bf16 else torch.float32
            model = transformers.AutoModel.from_pretrained(
                model_name, use_safetensors=True, dtype=dtype, **load_arguments
            )
        self._layer_indices = _select_layers(layers, config.model_type, len(model.encoder.layers))
        del model.encoder.layers[max(self._layer_indices) :]
        self.output_dim = len(self._layer_indices) * config.hidden_size
        self._is_whisper = config.model_type == "whisper"
        self._model = (model.encoder if self._is_whisper else model).to(torch_device.device).eval()
        limit_torch_threads_for_decoding()

    @torch.inference_mode()
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return the selected layers' hidden states, layer-normalized and concatenated.

        `samples` are at 16 kHz, in [-1, 1]. The result is float16, of shape (encoder_frames, output_dim).
        """
        batch = self._preprocessor(samples, sampling_rate=16000, padding="longest", return_tensors="pt")
        inputs = batch[self._model.main_input_name].to(self._model.device, self._model.dtype)
        if self._is_whisper:
            hidden_states = self._run_whisper_unpadded(inputs)
        else:
            with nullcontext() if is_command_mode() else _PrivateRngMode():
                hidden_states = self._model(inputs, output_hidden_states=True).hidden_states
        selected = torch.stack([hidden_states[index][0] for index in self._layer_indices], dim=1).float()
        return layer_norm(selected, selected.shape[2:]).flatten(1).half().cpu().numpy()

    def _run_whisper_unpadded(self, log_mels: torch.Tensor) -> list[torch.Tensor]:
        """Return the embeddings and each layer's output for `log_mels` of shape (batch, mel_bins, time).

        Whisper's `forward` requires padding to 30 s, which takes ten times as long for a short utterance.
        """
        encoder = self._model
        embeddings = gelu(encoder.conv2(gelu(encoder.conv1(log_mels)))).mT
        hidden_states = [embeddings + encoder.embed_positions.weight[: embeddings.shape[1]]]
        for layer in encoder.layers:
            hidden_states.append(layer(hidden_states[-1], None))
        return hidden_states


def _select_layers(layers: str, model_type: str, layer_count: int) -> list[int]:
    """Parse the `layers` option into sorted one-based layer indices."""
    if layers == AUTO:
        fractions = _DEFAULT_DEPTH_FRACTIONS[model_type]
        return sorted({max(round(fraction * layer_count), 1) for fraction in fractions})
    requested = set(layers.replace(",", " ").split())
    if not requested or not requested <= {str(index) for index in range(1, layer_count + 1)}:
        raise HybridError(
            f"{format_option_name('layers')} is '{layers}'. Use indices from 1 to {layer_count}, or {AUTO}."
        )
    return sorted(map(int, requested))
