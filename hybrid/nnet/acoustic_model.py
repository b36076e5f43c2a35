"""A PyTorch network as an acoustic model: posteriors divided by priors are scaled likelihoods."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from hybrid.core.command_mode import is_command_mode
from hybrid.core.errors import FileError
from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.torch_device import TorchDevice, limit_torch_threads_for_decoding
from hybrid.features.chunking import FeatureChunker, ReceptiveField
from hybrid.nnet.data.feature_augmentation import make_vtlp_matrices
from hybrid.nnet.models.acoustic_network import AcousticNetwork, NetworkDimensions
from hybrid.nnet.models.attention_decoder import AttentionDecoder
from hybrid.nnet.options import SUBSAMPLED_SCORE_SCALE, AttentionDecoderOptions, EncoderOptions
from hybrid.search.acoustic_model import AcousticModel

_HEADER_FILE = "network.json"
_WEIGHTS_FILE = "network.safetensors"
_ATTENTION_DECODER_PREFIX = "speller."
_ENCODER_FRAME_MULTIPLE = 8
_VTLP_RANGE = 0.15


def compute_log_priors(pdf_counts: np.ndarray) -> np.ndarray:
    """Return the float32 log prior of each pdf, given its frame count in `pdf_counts`.

    A pdf with a count of 0 gets a prior of 1, so that dividing by the prior does not inflate its score.
    """
    return np.log(np.where(pdf_counts > 0, pdf_counts / pdf_counts.sum(), 1)).astype(np.float32)


class LogLikelihoodModule(nn.Module):
    """The exportable module that maps features to scaled log-likelihoods.

    The last hidden layer is averaged over `warp_count` evenly spaced VTLP factors. The submodule `layers`
    (the network) and the buffer `warps` (the VTLP matrices) are keys in exported files.
    """

    log_priors: torch.Tensor
    warps: torch.Tensor

    def __init__(
        self, network: AcousticNetwork, log_priors: np.ndarray, warp_count: int, is_mel: bool
    ) -> None:
        super().__init__()
        dimensions = network.dimensions
        self.layers = network
        self.scale = 1.0 if dimensions.output_stride == 1 else SUBSAMPLED_SCORE_SCALE
        interval_midpoints = (2 * torch.arange(warp_count) + 1) / warp_count - 1
        vtlp_matrices = make_vtlp_matrices(1 + _VTLP_RANGE * interval_midpoints, dimensions.bins, is_mel)
        pitch_identity = torch.eye(dimensions.pitch)
        transforms = [torch.block_diag(matrix, pitch_identity) for matrix in vtlp_matrices]
        self.register_buffer("warps", torch.stack(transforms))
        self.register_buffer("log_priors", torch.from_numpy(log_priors))

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Map `frames` (batch, time, feature_dim) to log-likelihoods (batch, output_frames, pdf_count)."""
        _, log_posteriors = self.encode(frames)
        return (log_posteriors - self.log_priors) * self.scale

    def encode(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the last hidden layer and the log posteriors of `frames` (batch, time, feature_dim).

        Their shapes are (batch, output_frames, hidden_dim) and (batch, output_frames, pdf_count). The
        hidden layer is that of the middle VTLP factor.
        """
        warped_inputs = [frames] if len(self.warps) == 1 else [frames @ matrix for matrix in self.warps]
        encodings = [self.layers.encode(warped_frames) for warped_frames in warped_inputs]
        mean_encoding = encodings[0] if len(encodings) == 1 else torch.stack(encodings).mean(dim=0)
        return encodings[len(encodings) // 2], self.layers.output(mean_encoding).float().log_softmax(dim=2)


@dataclass(frozen=True)
class TorchAcousticModel(AcousticModel):
    """A trained network with its priors. Construction moves it to the device and sets evaluation mode.

    Attributes:
        log_priors: Shape (pdf_count,). Subtracted from the log posteriors.
        phone_lm: The denominator LM of an LF-MMI model, which fine-tuning needs.
        attention_decoder: The decoder of an attention model, stored under the key `speller`.
        warp_count: The number of VTLP factors that inference averages over.
        has_mel_bins: Whether VTLP warps a mel axis, or else the linear axis of a spectrogram.
        scores_in_bf16: Whether inference runs in bf16, whose rounding makes hypotheses depend on the
            machine, the chunking and the batch.
    """

    network: AcousticNetwork
    log_priors: np.ndarray
    torch_device: TorchDevice
    phone_lm: np.ndarray | None = None
    attention_decoder: AttentionDecoder | None = None
    warp_count: int = 1
    has_mel_bins: bool = True
    scores_in_bf16: bool = False

    def __post_init__(self) -> None:
        for module in self._modules_by_prefix.values():
            module.to(self.torch_device.device).eval()

    @property
    def _modules_by_prefix(self) -> dict[str, nn.Module]:
        """The stored modules, keyed by the prefix of their tensor names."""
        modules: dict[str, nn.Module] = {"": self.network}
        if self.attention_decoder:
            modules[_ATTENTION_DECODER_PREFIX] = self.attention_decoder
        return modules

    @property
    def pdf_count(self) -> int:
        return len(self.log_priors)

    @property
    def parameter_count(self) -> int:
        modules = self._modules_by_prefix.values()
        return sum(parameter.numel() for module in modules for parameter in module.parameters())

    @property
    def geometry(self) -> ReceptiveField:
        network = self.network
        return ReceptiveField(
            stride=network.stride,
            output_stride=network.dimensions.output_stride,
            context=network.context,
            past=network.receptive_field_radius,
            future=network.right_context,
            quantum=_ENCODER_FRAME_MULTIPLE,
        )

    @cached_property
    def log_likelihood_module(self) -> LogLikelihoodModule:
        """The network, priors and VTLP averaging as one module, in evaluation mode."""
        module = LogLikelihoodModule(self.network, self.log_priors, self.warp_count, self.has_mel_bins)
        return module.to(self.torch_device.device).eval()

    def score_batch(self, features: np.ndarray) -> np.ndarray:
        """Map `features` (batch, time, feature_dim) to log-likelihoods (batch, output_frames, pdf_count)."""
        return self._run_inference(self.log_likelihood_module, features).cpu().numpy()

    def encode(self, features: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the last hidden layer and the log posteriors of an utterance's `features` (time, dim).

        Their shapes are (output_frames, hidden_dim) and (output_frames, pdf_count).
        """
        hidden_chunks = []
        log_posterior_chunks = []
        for chunk in FeatureChunker(self.geometry)(features, is_last=True):
            hidden, log_posteriors = self._run_inference(
                self.log_likelihood_module.encode, chunk.frames[None]
            )
            hidden_chunks.append(hidden[0, chunk.output_slice])
            log_posterior_chunks.append(log_posteriors[0, chunk.output_slice])
        return torch.cat(hidden_chunks), torch.cat(log_posterior_chunks)

    def _run_inference[Result](
        self, function: Callable[[torch.Tensor], Result], frames: np.ndarray
    ) -> Result:
        with torch.inference_mode(), TorchDevice(self.torch_device.device, self.scores_in_bf16).autocast():
            return function(torch.from_numpy(frames).to(self.torch_device.device))

    def save(self, directory: Path) -> None:
        """Write network.json and network.safetensors to `directory`."""
        header = self.network.dimensions._asdict() | asdict(self.network.options)
        header["speller"] = asdict(self.attention_decoder.options) if self.attention_decoder else None
        save_header(directory / _HEADER_FILE, **header)
        arrays = {"log_priors": self.log_priors}
        if self.phone_lm is not None:
            arrays["phone_lm"] = self.phone_lm
        for prefix, module in self._modules_by_prefix.items():
            for name, tensor in module.state_dict(prefix=prefix).items():
                arrays[name] = tensor.cpu().numpy()
        save_tensors(directory / _WEIGHTS_FILE, arrays)

    @classmethod
    def load(cls, directory: Path, device: DeviceOptions) -> Self:
        """Load the model that `save` wrote to `directory` onto `device`.

        Raises:
            FileError: If the weights do not match the architecture in the header.
        """
        header = load_header(directory / _HEADER_FILE)
        arrays = load_tensors(directory / _WEIGHTS_FILE)
        dimensions = NetworkDimensions(**{name: header.pop(name) for name in NetworkDimensions._fields})
        decoder_header = header.pop("speller")
        attention_decoder = None
        # Constructing modules draws their initial weights from torch's global generator. In a library call,
        # that generator belongs to the caller.
        with torch.random.fork_rng(devices=[], enabled=not is_command_mode()):
            network = AcousticNetwork(dimensions, EncoderOptions(**header))
            if decoder_header:
                options = AttentionDecoderOptions(**decoder_header)
                attention_decoder = AttentionDecoder(network.hidden_dim, dimensions.pdf_count, options)
        model = cls(
            network,
            arrays.pop("log_priors"),
            TorchDevice.from_options(device),
            phone_lm=arrays.pop("phone_lm", None),
            attention_decoder=attention_decoder,
            scores_in_bf16=device.precision == "bf16",
        )
        try:
            model._load_weights(arrays)
        except RuntimeError:
            message = (
                f"the tensors in {_WEIGHTS_FILE} do not match the architecture in {_HEADER_FILE}. "
                "Copy the whole directory again."
            )
            raise FileError(directory, None, message) from None
        limit_torch_threads_for_decoding()
        return model

    def _load_weights(self, arrays: dict[str, np.ndarray]) -> None:
        """Move `arrays` into the modules. The empty prefix matches every name, so it is handled last."""
        for prefix, module in reversed(self._modules_by_prefix.items()):
            names = [name for name in arrays if name.startswith(prefix)]
            weights = {name.removeprefix(prefix): torch.from_numpy(arrays.pop(name)) for name in names}
            module.load_state_dict(weights)
