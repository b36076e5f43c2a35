"""An adapter for lhotse's feature extractors. Importing this module imports torch."""

import json
import math
from collections.abc import Callable

import lhotse
import numpy as np

from hybrid.core.command_mode import format_option_name
from hybrid.core.errors import HybridError
from hybrid.corpus.audio import FULL_SCALE


def make_lhotse_extractor(
    name: str, config_json: str, rate_hz: int, frame_shift_s: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from samples on the 16-bit scale to (time, dim) features.

    Args:
        name: The extractor's name in lhotse's registry.
        config_json: The fields of the extractor's configuration, as a JSON object.
        rate_hz: The sample rate, which overrides the configuration's.
        frame_shift_s: The frame shift that the extractor must have.

    Raises:
        HybridError: The extractor is unknown, fails on one second of silence, or has another frame shift.
    """
    registry = lhotse.features.base.FEATURE_EXTRACTORS
    if name not in registry:
        raise HybridError(f"lhotse has no extractor '{name}'. Use one of: {', '.join(sorted(registry))}.")

    def compute_features(samples: np.ndarray) -> np.ndarray:
        return np.asarray(extractor.extract(samples[None] / np.float32(FULL_SCALE), rate_hz), np.float32)

    try:
        config = registry[name].config_type.from_dict(json.loads(config_json))
        # lhotse's configuration classes share no interface, and kaldifeat's nest the rate in `frame_opts`.
        if hasattr(config, "sampling_rate"):
            config.sampling_rate = rate_hz
        if hasattr(config, "frame_opts") and hasattr(config.frame_opts, "sampling_rate"):
            config.frame_opts.sampling_rate = rate_hz
        extractor = registry[name](config)
        compute_features(np.zeros(rate_hz, np.float32))
    except (ImportError, OSError, AssertionError, TypeError, ValueError) as error:
        raise HybridError(
            f"lhotse's extractor '{name}' failed ({error}). "
            f"Install its dependencies, and check {format_option_name('extractor_config')} '{config_json}'."
        ) from None
    if not math.isclose(extractor.frame_shift, frame_shift_s):
        raise HybridError(
            f"extractor '{name}' has a frame shift of {extractor.frame_shift} s. "
            f"Set it to {frame_shift_s} in {format_option_name('extractor_config')}."
        )
    return compute_features
