"""Checkpoints: named state dicts in one safetensors file."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch

from hybrid.core.atomic_write import write_atomically

StateDict = dict[str, torch.Tensor]


def save_checkpoint(checkpoint_file: Path, state_dicts: Mapping[str, StateDict]) -> None:
    """Write `state_dicts` atomically to `checkpoint_file`, with keys of the form `group/tensor_name`."""
    tensors = {
        f"{group_name}/{tensor_name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for group_name, state_dict in state_dicts.items()
        for tensor_name, tensor in state_dict.items()
    }
    with write_atomically(checkpoint_file) as temporary_file:
        temporary_file.write_bytes(safetensors.torch.save(tensors))


def load_checkpoint(checkpoint_file: Path) -> dict[str, StateDict]:
    """Return the state dicts in `checkpoint_file` by group name. A missing group reads as empty."""
    state_dicts: dict[str, StateDict] = defaultdict(dict)
    for key, tensor in safetensors.torch.load_file(checkpoint_file).items():
        group_name, tensor_name = key.split("/", 1)
        state_dicts[group_name][tensor_name] = tensor.clone()
    return state_dicts


def flatten_optimizer_state(optimizer: torch.optim.Optimizer) -> StateDict:
    """Return the per-parameter state of `optimizer`, with keys of the form `parameter_index/name`."""
    return {
        f"{parameter_index}/{name}": tensor
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }


def restore_optimizer_state(optimizer: torch.optim.Optimizer, flat_state: StateDict) -> None:
    """Load `flat_state`, a result of `flatten_optimizer_state`, into `optimizer`."""
    parameter_states: dict[int, StateDict] = defaultdict(dict)
    for key, tensor in flat_state.items():
        parameter_index, name = key.split("/")
        parameter_states[int(parameter_index)][name] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
