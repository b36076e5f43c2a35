"""Options of networks and their training. Importing this module does not import torch.

Each field is a flag and a config key. A default of None is shown as `auto` and resolved from the data.
"""

from dataclasses import dataclass, replace
from typing import Literal, Self

from hybrid.core.options import define_option
from hybrid.features.cmvn import CmvnScope

# Subsampled models are trained at an LM weight of 1. As in Kaldi, scaling their scores makes that 10.
SUBSAMPLED_SCORE_SCALE = 10.0

_ENCODER_HELP = (
    "architecture, such as tdnnf, blstm or conformer, or a plugin as module:Class; "
    "an unknown name lists them all"
)
_CEPSTRA_HELP = "use MFCCs with deltas and delta-deltas as the encoder input, instead of convolutions"


@dataclass(frozen=True)
class EncoderOptions:
    """Architecture of the acoustic network. `auto` depends on the encoder and the amount of data."""

    encoder: str = define_option("tdnnf", _ENCODER_HELP)
    context: int | None = define_option(
        None, "frames spliced on each side of an input frame; auto is 5 for spectral features", minimum=0
    )
    cnn_channels: int | None = define_option(
        None, "channels of the convolutional front end; 0 disables it", minimum=0
    )
    layers: int | None = define_option(None, "number of hidden layers", minimum=1)
    width: int | None = define_option(None, "dimension of a hidden layer", minimum=8)
    bottleneck: int | None = define_option(None, "bottleneck dimension of a TDNN-F layer", minimum=1)
    activation: Literal["relu", "sigmoid", "tanh"] = define_option(
        "relu", "activation function of the dnn encoder"
    )
    dropout: float = define_option(0.1, "dropout probability of the hidden layers", minimum=0, less_than=1)
    cepstra: bool = define_option(False, _CEPSTRA_HELP)


@dataclass(frozen=True)
class AttentionEncoderOptions(EncoderOptions):
    """Encoder options with the defaults of the attention model."""

    encoder: str = define_option("blstm", _ENCODER_HELP)
    cepstra: bool = define_option(True, _CEPSTRA_HELP)


@dataclass(frozen=True)
class AttentionDecoderOptions:
    """Architecture of the attention decoder, and its interpolation with CTC."""

    decoder_width: int = define_option(128, "hidden dimension of the attention decoder's LSTMs", minimum=8)
    decoder_dropout: float = define_option(
        0.2, "dropout probability of the attention decoder", minimum=0, less_than=1
    )
    ctc_weight: float = define_option(
        0.5, "weight of CTC in the loss and in decoding scores", minimum=0.01, less_than=1
    )


@dataclass(frozen=True)
class ChunkingOptions:
    """Sizes of training chunks and minibatches, and feature augmentation."""

    batch_frames: int | None = define_option(None, "frames per minibatch", minimum=16)
    piece_frames: int | None = define_option(
        None, "chunk length in frames; longer utterances are split", minimum=4
    )
    warp: float | None = define_option(
        None, "VTLP range: maximum relative warping of the frequency axis", minimum=0, less_than=0.5
    )
    tempo: float | None = define_option(
        None, "tempo perturbation: maximum relative time stretch of a chunk", minimum=0, less_than=1
    )
    channel: float = define_option(
        0.5, "channel perturbation: standard deviation of the random gain and spectral tilt", minimum=0
    )
    masked_bins: int | None = define_option(
        None, "SpecAugment: maximum width of each of the two frequency masks, in bins", minimum=0
    )
    masked_frames: int | None = define_option(
        None, "SpecAugment: maximum width of the time mask in each second, in frames", minimum=0
    )

    @property
    def without_augmentation(self) -> Self:
        """A copy with all augmentation disabled."""
        return replace(self, warp=0, tempo=0, channel=0, masked_bins=0, masked_frames=0)


@dataclass(frozen=True)
class NonspeechOptions:
    """Training on synthetic noise and tones, so that they decode as silence."""

    nonspeech: float = define_option(
        0.1,
        "synthetic non-speech to add in each epoch, as a fraction of the speech; 0 disables it",
        minimum=0,
        less_than=1,
    )


@dataclass(frozen=True)
class InputOptions:
    """Type and normalization of the network's input features."""

    cmvn: CmvnScope = define_option("running", "scope over which the CMVN mean is estimated")
    features: Literal["fbank", "spectrogram", "pretrained"] = define_option(
        "fbank", "which of DATA's stored features to read"
    )
    components: int = define_option(384, "PCA dimension of pretrained features", minimum=1)


@dataclass(frozen=True)
class SelfTrainingOptions:
    """Speaker adaptation by self-training at decoding time, and VTLP averaging."""

    adapt_epochs: int = define_option(4, "with --adapt-to, epochs over each speaker's utterances", minimum=0)
    adapt_rate: float = define_option(0.0002, "with --adapt-to, the peak learning rate", minimum=0)
    warps: int | None = define_option(
        None, "number of VTLP factors to average over; auto is 5 with --adapt-to, else 1", minimum=1
    )


@dataclass(frozen=True)
class FineTuningOptions:
    """Trainable parameters, regularization and schedule of fine-tuning."""

    layers: str = define_option(
        "all", "trainable parameters: all, lhuc, or module names such as 'front encoder.0 output'"
    )
    hold: float = define_option(
        1.0, "weight decay toward the original matrices, scaled by the learning rate", minimum=0
    )
    original_share: float = define_option(
        0.15, "interpolation weight of the original parameters in the final model", minimum=0, less_than=1
    )
    use_text: bool = define_option(True, "false ignores the transcripts and self-trains on pseudo-labels")
    rounds: int | None = define_option(
        None, "rounds of labeling and training; auto is 1 with transcripts, else 2", minimum=1
    )
    epochs: int | None = define_option(None, "epochs per round", minimum=1)
    learning_rate: float | None = define_option(None, "peak learning rate", minimum=0)


@dataclass(frozen=True)
class DenoiserOptions:
    """Architecture and training length of the denoising autoencoder."""

    context: int = define_option(8, "frames spliced on each side of the denoised frame", minimum=0)
    layers: int = define_option(2, "number of hidden layers", minimum=1)
    width: int = define_option(512, "dimension of a hidden layer", minimum=8)
    epochs: int | None = define_option(None, "number of epochs, each with newly sampled noise", minimum=1)


@dataclass(frozen=True)
class LstmLmOptions:
    """Architecture and minibatch size of the LSTM language model."""

    layers: int = define_option(1, "number of LSTM layers", minimum=1)
    width: int = define_option(256, "dimension of the LSTM layers and the word embeddings", minimum=1)
    dropout: float = define_option(0.3, "dropout probability", minimum=0, less_than=1)
    vocabulary: int = define_option(
        20_000, "maximum vocabulary size; all other words map to one class", minimum=1
    )
    batch_words: int = define_option(1024, "words per minibatch", minimum=1)


@dataclass(frozen=True)
class TrainingOptions:
    """Optimizer, learning-rate schedule, early stopping and checkpoint averaging."""

    epochs: int | None = define_option(None, "number of epochs", minimum=1)
    muon: bool | None = define_option(
        None, "optimize the hidden matrices with Muon; all other parameters use AdamW"
    )
    learning_rate: float | None = define_option(None, "peak learning rate", minimum=0)
    schedule: Literal["cosine", "noam"] = define_option("cosine", "learning-rate decay after the warm-up")
    warm_up: float = define_option(
        0.05, "fraction of training spent on learning-rate warm-up", minimum=1e-6, less_than=1
    )
    clip: float = define_option(5.0, "maximum gradient norm", minimum=1e-6)
    weight_decay: float = define_option(
        0.1, "decoupled weight decay of the matrices, scaled by the learning rate", minimum=0
    )
    label_smoothing: float | None = define_option(
        None, "label smoothing weight; auto is 0.1 for attention, else 0", minimum=0, less_than=1
    )
    patience: int | None = define_option(
        None, "early stopping: epochs without a lower validation loss before training stops", minimum=1
    )
    average: int = define_option(3, "maximum number of final epochs whose weights are averaged", minimum=1)
    seed: int = define_option(0, "random seed of weight initialization and data order", minimum=0)
