"""The registry of feature types, keyed by their names in stored headers."""

from dataclasses import asdict
from typing import Any

from hybrid.execution.device_options import DeviceOptions
from hybrid.features.extractor import FeatureExtractor
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions, SpectralExtractor, SpectrogramOptions
from hybrid.features.pretrained_extractor import PretrainedExtractor, PretrainedOptions

FeatureOptions = FbankOptions | PretrainedOptions

PRETRAINED = "pretrained"
FEATURE_TYPES: dict[str, type[FeatureOptions]] = {
    "mfcc": MfccOptions,
    "fbank": FbankOptions,
    "spectrogram": SpectrogramOptions,
    PRETRAINED: PretrainedOptions,
}


def get_feature_type(options: FeatureOptions) -> str:
    """Return the key of `FEATURE_TYPES` for the class of `options`."""
    return next(name for name, options_class in FEATURE_TYPES.items() if options_class is type(options))


def serialize_feature_options(options: FeatureOptions) -> dict[str, Any]:
    """Return the fields of `options` for a JSON header, with the feature type under the key `kind`."""
    return {"kind": get_feature_type(options), **asdict(options)}


def parse_feature_options(kind: str, **fields: Any) -> FeatureOptions:
    """Rebuild options from the items of `serialize_feature_options`. `kind` is the feature type."""
    return FEATURE_TYPES[kind](**fields)


def make_extractor(options: FeatureOptions, device: DeviceOptions = DeviceOptions()) -> FeatureExtractor:
    """Return the extractor for `options`. Only a pretrained encoder uses `device`."""
    if isinstance(options, PretrainedOptions):
        return PretrainedExtractor(options, device)
    return SpectralExtractor(options)
