"""Feature augmentation: vocal tract length perturbation (VTLP), channel perturbation and SpecAugment."""

import torch

from hybrid.features.registry import PRETRAINED
from hybrid.nnet.options import ChunkingOptions

_CHANNEL_BASIS_SIZE = 4
_FREQUENCY_MASK_COUNT = 2
_FRAMES_PER_TIME_MASK = 100
_NOISE_RANGE = 5  # width of the uniform noise on pretrained features, in standard deviations of the channel
_MEL_SPAN = 2.5  # approximate range of log(700 Hz + frequency) over the mel bins


def augment_features(
    features: torch.Tensor, bin_count: int, options: ChunkingOptions, feature_type: str
) -> torch.Tensor:
    """Return `features` (batch, time, feature_dim) with independent random augmentation of each chunk.

    Only time masks apply to the pitch features, which follow the first `bin_count` columns. If
    `feature_type` is `pretrained`, random gains, offsets and noise replace the frequency-axis augmentation.
    """
    assert options.masked_bins is not None and options.masked_frames is not None, "options must be resolved"
    batch_size, frame_count, _ = features.shape
    spectra = features[..., :bin_count]
    with torch.device(features.device):
        if feature_type == PRETRAINED:
            spectra = _perturb_embeddings(spectra, options.channel)
        else:
            if options.warp:
                warp_factors = 1 + options.warp * (2 * torch.rand(batch_size) - 1)
                spectra = spectra @ make_vtlp_matrices(
                    warp_factors, bin_count, is_mel=feature_type == "fbank"
                )
            spectra = spectra + options.channel * _sample_channel_responses(batch_size, bin_count)[:, None]
            frequency_mask = _sample_keep_mask(
                batch_size, bin_count, _FREQUENCY_MASK_COUNT, options.masked_bins
            )
            spectra = spectra * frequency_mask[:, None]
        time_mask_count = round(frame_count / _FRAMES_PER_TIME_MASK)
        time_mask = _sample_keep_mask(batch_size, frame_count, time_mask_count, options.masked_frames)
    return torch.cat([spectra, features[..., bin_count:]], dim=2) * time_mask[:, :, None]


def make_vtlp_matrices(warp_factors: torch.Tensor, bin_count: int, is_mel: bool = True) -> torch.Tensor:
    """Return matrices of shape (len(warp_factors), bin_count, bin_count) that warp the frequency axis.

    `spectra @ matrix` interpolates each bin from the frequency that is `warp_factor` times its own.
    `is_mel` specifies whether the bins are on the mel scale or linear.
    """
    bin_indices = torch.arange(bin_count)
    if is_mel:
        bin_width = _MEL_SPAN / bin_count
        source_bins = (
            torch.expm1((bin_indices + 1) * bin_width) * warp_factors[:, None]
        ).log1p() / bin_width - 1
    else:
        source_bins = (bin_indices + 1) * warp_factors[:, None] - 1
    distances = (source_bins.clamp(0, bin_count - 1)[:, None, :] - bin_indices[:, None]).abs()
    return (1 - distances).clamp(min=0)


def _perturb_embeddings(embeddings: torch.Tensor, standard_deviation: float) -> torch.Tensor:
    """Apply a random gain and offset to each dimension of each chunk of `embeddings`, and add uniform noise.

    The gains and offsets have `standard_deviation`, and the noise range is `_NOISE_RANGE` times as wide.
    The principal components of pretrained features have no frequency axis to warp or mask.
    """
    batch_size, _, embedding_dim = embeddings.shape
    gains, offsets = standard_deviation * torch.randn(2, batch_size, 1, embedding_dim)
    noise = (torch.rand_like(embeddings) - 0.5) * (standard_deviation * _NOISE_RANGE)
    return noise.add_(offsets).addcmul_(embeddings, 1 + gains)


def _sample_channel_responses(batch_size: int, bin_count: int) -> torch.Tensor:
    """Return smooth random log frequency responses (batch_size, bin_count) from a low-order cosine basis."""
    orders = torch.arange(_CHANNEL_BASIS_SIZE)[:, None]
    basis = torch.cos(orders * (torch.arange(bin_count) + 0.5) * (torch.pi / bin_count)) / (1 + orders)
    return torch.randn(batch_size, _CHANNEL_BASIS_SIZE) @ basis


def _sample_keep_mask(batch_size: int, axis_length: int, mask_count: int, max_width: int) -> torch.Tensor:
    """Return a mask (batch_size, axis_length) that is False within `mask_count` random intervals."""
    relative_centers, relative_widths = torch.rand(2, batch_size, mask_count, 1)
    distances = (torch.arange(axis_length) - relative_centers * axis_length).abs()
    return (distances >= relative_widths * max_width / 2).all(dim=1)
