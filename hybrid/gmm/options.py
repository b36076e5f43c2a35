"""The options of GMM training, and default model sizes as functions of the amount of data."""

from dataclasses import dataclass

from hybrid.core.options import define_option
from hybrid.features.cmvn import CmvnScope

_REALIGN_HELP = "iterations between realignments; smaller is slower"


@dataclass(frozen=True)
class GmmOptions:
    """Options common to all GMM training stages."""

    iterations: int = define_option(30, "number of EM iterations", minimum=1)
    realign_every: int = define_option(4, _REALIGN_HELP, minimum=1)
    variance_smoothing: float = define_option(
        20.0, "weight of the pdf's pooled variance in each Gaussian's variance, in frames", minimum=0
    )
    max_hours: float = define_option(
        30.0, "maximum hours of training data to sample; it is held in memory", minimum=0.001
    )
    nonspeech_gaussians: int = define_option(
        64, "Gaussians for synthetic non-speech to add to the silence phone; 0 disables them", minimum=0
    )
    cmvn: CmvnScope = define_option("utterance", "scope of cepstral mean normalization")


@dataclass(frozen=True)
class MonophoneOptions(GmmOptions):
    """Options of flat-start monophone training."""

    gaussians: int | None = define_option(None, "total number of Gaussians", minimum=1)
    realign_every: int = define_option(2, _REALIGN_HELP, minimum=1)
    max_hours: float = define_option(
        1.0, "maximum hours of training data, shortest utterances first", minimum=0.001
    )


@dataclass(frozen=True)
class TriphoneOptions(GmmOptions):
    """Options of the training stages that build a decision tree."""

    min_leaf_frames: int = define_option(50, "minimum number of frames per tree leaf", minimum=1)
    min_split_gain: float = define_option(300.0, "minimum log-likelihood gain of a tree split", minimum=0)


@dataclass(frozen=True)
class LdaOptions(TriphoneOptions):
    """Options of LDA+MLLT training."""

    context: int = define_option(3, "frames spliced on each side before LDA", minimum=0)
    dim: int = define_option(40, "output dimension of LDA", minimum=1)


@dataclass(frozen=True)
class SatOptions(TriphoneOptions):
    """Options of speaker-adaptive training (SAT) with fMLLR."""

    cmvn: CmvnScope = define_option("speaker", "scope of cepstral mean normalization, before fMLLR")


def compute_default_monophone_gaussian_count(frame_count: int) -> int:
    """Return the default number of monophone Gaussians for `frame_count` training frames."""
    return min(1000, frame_count // 200)


def compute_default_leaf_count(frame_count: int) -> int:
    """Return the default number of tree leaves for `frame_count` training frames."""
    return round(min(60 + frame_count / 900, 1.7 * frame_count**0.5))


def compute_default_gaussian_count(frame_count: int) -> int:
    """Return the default number of triphone Gaussians for `frame_count` training frames."""
    return round(0.33 * frame_count**0.75)
