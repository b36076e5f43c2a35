"""Features: computing fbank and MFCC, reading stored features, and a trained model's feature pipeline."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.execution.device_options import DeviceOptions
    from hybrid.features.cmvn import Cmvn
    from hybrid.features.fbank_mfcc import (
        FbankOptions,
        MfccOptions,
        SpectrogramOptions,
        compute_fbank,
        compute_mfcc,
    )
    from hybrid.features.pipeline import FeaturePipeline
    from hybrid.features.pretrained_extractor import PretrainedOptions
    from hybrid.features.store import FeatureArchive, load_features

__all__ = [
    "Cmvn",
    "DeviceOptions",
    "FbankOptions",
    "FeatureArchive",
    "FeaturePipeline",
    "MfccOptions",
    "PretrainedOptions",
    "SpectrogramOptions",
    "compute_fbank",
    "compute_mfcc",
    "load_features",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.execution.device_options": ["DeviceOptions"],
        "hybrid.features.cmvn": ["Cmvn"],
        "hybrid.features.fbank_mfcc": [
            "FbankOptions",
            "MfccOptions",
            "SpectrogramOptions",
            "compute_fbank",
            "compute_mfcc",
        ],
        "hybrid.features.pipeline": ["FeaturePipeline"],
        "hybrid.features.pretrained_extractor": ["PretrainedOptions"],
        "hybrid.features.store": ["FeatureArchive", "load_features"],
    },
)
