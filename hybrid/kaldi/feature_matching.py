"""Checking imported features against their audio, and inferring the options that Kaldi computed them with."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.features.fbank_mfcc import FbankOptions, MfccOptions, SpectralExtractor

_RELATIVE_TOLERANCE = 0.05  # of a column's standard deviation; Kaldi's 8-bit compression needs about 0.01
_DITHER_TOLERANCE = 1.5  # times the difference between two draws of the dither
_MAX_FRAME_COUNT_DIFFERENCE = 1  # Kaldi may round a segment's boundaries differently
# The (low_freq, high_freq) pairs of the high-resolution features in Kaldi's recipes.
_COMMON_CUTOFFS_HZ = [(20.0, -400.0), (40.0, -400.0), (40.0, -200.0)]


class ImportedUtterance(NamedTuple):
    """An utterance's `samples` on the 16-bit scale, and its imported (time, dim) `features`."""

    id: str
    samples: np.ndarray
    features: np.ndarray


def compute_mismatch(options: FbankOptions, utterances: Sequence[ImportedUtterance]) -> float:
    """Return the error of the features of `utterances` against those of `options`, divided by the tolerance.

    The result is the maximum over columns of that ratio for the mean absolute difference. It is infinite if
    the dimensions differ, or the frame counts differ by more than `_MAX_FRAME_COUNT_DIFFERENCE`. The
    tolerance allows for compression and for dither, which Kaldi draws at random.
    """
    extractor = SpectralExtractor(options)
    undithered_extractor = SpectralExtractor(replace(options, dither=0))
    rng = np.random.default_rng(0)
    comparisons = []
    for _, samples, imported in utterances:
        computed = extractor(samples)
        frame_count = min(len(computed), len(imported))
        has_same_length = abs(len(computed) - len(imported)) <= _MAX_FRAME_COUNT_DIFFERENCE
        if computed.shape[1] != imported.shape[1] or not has_same_length or not frame_count:
            return np.inf
        redithered = undithered_extractor(samples + options.dither * rng.standard_normal(len(samples), "f4"))
        comparisons.append([matrix[:frame_count] for matrix in (computed, redithered, imported)])
    computed, redithered, imported = np.concatenate(comparisons, axis=1)
    dither_errors = np.abs(computed - redithered).mean(axis=0)
    tolerances = _RELATIVE_TOLERANCE * computed.std(axis=0) + _DITHER_TOLERANCE * dither_errors + 1e-2
    return float((np.abs(computed - imported).mean(axis=0) / tolerances).max())


def infer_feature_options[Options: FbankOptions](
    options: Options, utterances: Sequence[ImportedUtterance]
) -> Options | None:
    """Return options that reproduce the features of `utterances`, or None if none are found.

    `options` are tried first, and then the variations of them that are common in Kaldi's recipes.
    """
    for candidate in _iterate_candidates(options, utterances[0].features.shape[1]):
        try:
            if compute_mismatch(candidate, utterances) <= 1:
                return candidate
        except HybridError:  # this filterbank is invalid at the sample rate
            continue
    return None


def _iterate_candidates[Options: FbankOptions](options: Options, dim: int) -> Iterator[Options]:
    yield options
    for dither, snip_edges, (low_freq, high_freq), use_energy in itertools.product(
        dict.fromkeys([options.dither, 0.0]),
        [options.snip_edges, not options.snip_edges],
        dict.fromkeys([(options.low_freq, options.high_freq), *_COMMON_CUTOFFS_HZ]),
        [options.use_energy, not options.use_energy],
    ):
        candidate = replace(
            options,
            dither=dither,
            snip_edges=snip_edges,
            low_freq=low_freq,
            high_freq=high_freq,
            use_energy=use_energy,
        )
        if isinstance(candidate, MfccOptions):
            for mel_bins in dict.fromkeys([options.mel_bins, dim]):
                yield replace(candidate, cepstra=dim, mel_bins=mel_bins)
        else:
            yield replace(candidate, mel_bins=dim - 1 if use_energy else dim)
