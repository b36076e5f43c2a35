"""Fine-tuning of a trained network, regularized toward its original weights."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn
from torch.nn.utils import parametrize

from hybrid.core.errors import HybridError
from hybrid.core.ragged import Ragged
from hybrid.execution.torch_device import limit_torch_threads_for_decoding
from hybrid.hmm.alignment import SupervisedFeatures
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.lang import Lang
from hybrid.lang.tokenizer import is_token_inventory
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.losses.base import Criterion, CriterionContext
from hybrid.nnet.losses.biphone_tree import map_phones_to_leaves
from hybrid.nnet.losses.cross_entropy import CrossEntropyFineTuning
from hybrid.nnet.losses.ctc_attention import ATTENTION_LABEL_SMOOTHING, CtcLoss, JointCtcAttentionLoss
from hybrid.nnet.losses.denominator import reestimate_phone_lm
from hybrid.nnet.losses.lfmmi import LfMmiCriterion
from hybrid.nnet.losses.options import CriterionOptions
from hybrid.nnet.losses.phone_ctc import PhoneCtcLoss
from hybrid.nnet.models.acoustic_network import AcousticNetwork
from hybrid.nnet.models.encoders.layers import TimeSharedDropout
from hybrid.nnet.train.default_hyperparameters import MIN_FINE_TUNING_DROPOUT

ALL_LAYERS = "all"
LHUC = "lhuc"
_CRITERIA_BY_TOPOLOGY = {"three_state": CrossEntropyFineTuning, "chain": LfMmiCriterion, "ctc": PhoneCtcLoss}


def make_fine_tuning_criterion(
    model: TorchAcousticModel, transition_model: TransitionModel, lang: Lang, sample: SupervisedFeatures
) -> Criterion:
    """Return the criterion that continues training `model` on its existing pdfs.

    The targets, those of `sample` included, are transition ids or token ids of the model's
    `transition_model`. An attention decoder is frozen.
    """
    decoder = model.attention_decoder
    label_smoothing = ATTENTION_LABEL_SMOOTHING if decoder else 0.0
    options = CriterionOptions(cross_entropy=0)
    context = CriterionContext(lang, [], transition_model, options, label_smoothing, model.phone_lm)
    if decoder:
        criterion = JointCtcAttentionLoss(context, sample, decoder.options)
        criterion.speller = copy.deepcopy(decoder).requires_grad_(False)
        return criterion
    if is_token_inventory(transition_model.phones):
        return CtcLoss(context, sample)
    return _CRITERIA_BY_TOPOLOGY[transition_model.topology](context, sample)


def adapt_phone_lm(
    model: TorchAcousticModel, transition_model: TransitionModel, alignments: Ragged
) -> TorchAcousticModel:
    """Return `model` with its LF-MMI phone LM, if it has one, re-estimated on `alignments`."""
    if model.phone_lm is None:
        return model
    leaf_ids = map_phones_to_leaves(alignments, transition_model, transition_model)
    return replace(model, phone_lm=reestimate_phone_lm(model.phone_lm, leaf_ids))


class DeltaParametrization(nn.Module):
    """A parametrization as `original + delta`, so that weight decay regularizes toward `original`."""

    original: torch.Tensor

    def __init__(self, original: torch.Tensor) -> None:
        super().__init__()
        self.register_buffer("original", original.detach().clone(), persistent=False)

    def forward(self, delta: torch.Tensor) -> torch.Tensor:
        return self.original + delta

    def right_inverse(self, weight: torch.Tensor) -> torch.Tensor:
        """Return the delta that gives `weight`. torch calls this to initialize the parametrization."""
        return weight - self.original


class LhucParametrization(nn.Module):
    """Learning hidden unit contributions (Swietojanski and Renals, 2014): a gain in (0, 2) per channel.

    The parameter `levels`, a key in checkpoints, holds the logit of half of each gain.
    """

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self.levels = nn.Parameter(weight.new_zeros(len(weight)))

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        gains = 2 * self.levels.sigmoid()
        return weight * gains.view(-1, *[1] * (weight.ndim - 1))


@contextmanager
def parametrize_for_fine_tuning(
    original_model: TorchAcousticModel, current_model: TorchAcousticModel, layer_selection: str
) -> Iterator[AcousticNetwork]:
    """Yield a copy of the network of `current_model` in which only the selected parameters are trainable.

    On exit, the parametrizations are folded into ordinary parameters.

    Args:
        original_model: The model toward whose weights the weight decay regularizes.
        current_model: The model whose weights training starts from.
        layer_selection: `all`, `lhuc`, or module names separated by spaces. Batch normalization
            statistics are frozen unless it is `all`.
    """
    network = copy.deepcopy(current_model.network).requires_grad_(False)
    network.freeze_batch_norm = layer_selection != ALL_LAYERS
    for module in network.modules():
        if isinstance(module, TimeSharedDropout):
            module.probability = max(module.probability, MIN_FINE_TUNING_DROPOUT)
    if layer_selection == LHUC:
        _register_lhuc_scales(network)
    else:
        for name, original_weight in _select_parameters(original_model.network, layer_selection.split()):
            module_name, _, parameter_name = name.rpartition(".")
            module = network.get_submodule(module_name)
            module.get_parameter(parameter_name).requires_grad_(True)
            parametrize.register_parametrization(
                module, parameter_name, DeltaParametrization(original_weight)
            )
    yield network
    parametrized_modules = [module for module in network.modules() if parametrize.is_parametrized(module)]
    for module in parametrized_modules:
        for parameter_name in [*module.parametrizations]:  # type: ignore[misc]
            parametrize.remove_parametrizations(module, parameter_name)
    network.requires_grad_(True)
    network.freeze_batch_norm = False


def interpolate_weights(
    network: AcousticNetwork, original_network: AcousticNetwork, original_weight: float
) -> None:
    """Interpolate `network` in place with `original_network`, which gets the weight `original_weight`."""
    original_tensors = original_network.state_dict()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.lerp_(original_tensors[name], original_weight)


def with_network(model: TorchAcousticModel, network: AcousticNetwork) -> TorchAcousticModel:
    """Return `model` with the fine-tuned `network`, and restore the thread count for decoding."""
    limit_torch_threads_for_decoding()
    return replace(model, network=network)


def _select_parameters(
    network: AcousticNetwork, requested_modules: Sequence[str]
) -> list[tuple[str, torch.Tensor]]:
    """Return the named parameters of `requested_modules`, each `all` or a module name of depth 1 or 2."""
    parameters: dict[str, torch.Tensor] = dict(network.named_parameters())
    name_prefixes = dict.fromkeys(
        ".".join(name.split(".")[:depth]) for depth in (1, 2) for name in parameters
    )
    choices = [ALL_LAYERS, *(prefix for prefix in name_prefixes if prefix not in parameters)]
    if not requested_modules or not set(requested_modules) <= set(choices):
        raise HybridError(
            f"--layers is '{' '.join(requested_modules)}'. Use {LHUC}, or any of: {' '.join(choices)}."
        )
    requested_prefixes = tuple("" if name == ALL_LAYERS else f"{name}." for name in requested_modules)
    return [
        (name, parameter) for name, parameter in parameters.items() if name.startswith(requested_prefixes)
    ]


def _register_lhuc_scales(network: AcousticNetwork) -> None:
    """Add LHUC gains to the normalization layers of `network`, or to its linear layers if it has none.

    The gains scale those layers' weights and biases, so they add no cost to inference.
    """
    hidden_modules = [*network.front.modules(), *network.encoder.modules()]
    scaled_modules: list[nn.Module] = [
        module
        for module in hidden_modules
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.LayerNorm)
    ]
    if not scaled_modules:
        scaled_modules = [module for module in hidden_modules if isinstance(module, nn.Linear)]
    if not scaled_modules:
        raise HybridError(
            f"the encoder '{network.options.encoder}' has no normalization or linear layer that LHUC can "
            "scale. Use --layers all."
        )
    for module in scaled_modules:
        parametrization = LhucParametrization(module.get_parameter("weight"))
        parameter_names = [name for name, _ in module.named_parameters()]
        for name in parameter_names:
            parametrize.register_parametrization(module, name, parametrization)
