"""The Muon optimizer (Jordan et al., 2024): Nesterov momentum with orthogonalized updates.

torch's implementation rejects convolution kernels, and uses bf16 even where the hardware emulates it.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
_ADAMW_UPDATE_RMS = 0.2  # matching AdamW's typical update lets both optimizers use one learning rate


def orthogonalize_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """Return `matrices` (batch, rows, columns) with all singular values near 1. Requires rows <= columns."""
    linear_coefficient, cubic_coefficient, quintic_coefficient = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic_coefficient, alpha=quintic_coefficient)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear_coefficient)
    return matrices


def _to_wide_matrix(tensor: torch.Tensor) -> torch.Tensor:
    """Flatten `tensor` to a matrix, transposed if necessary so that rows <= columns."""
    matrix = tensor.flatten(1)
    return matrix.T if len(matrix) > matrix.shape[1] else matrix


class Muon(torch.optim.Optimizer):
    """Muon with decoupled weight decay, for `parameters` of at least two dimensions.

    `bf16` selects the precision of the orthogonalization. The caller sets the learning rate in
    `param_groups`. The class name is a key in checkpoints.
    """

    def __init__(self, parameters: Iterable[torch.Tensor], weight_decay: float, bf16: bool) -> None:
        super().__init__(parameters, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = torch.bfloat16 if bf16 else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the parameters, overwriting their gradients. Equal shapes are orthogonalized in a batch."""
        (group,) = self.param_groups
        directions_by_shape = defaultdict(list)
        for parameter in group["params"]:
            if parameter.grad is None:
                continue
            if not self.state[parameter]:
                self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            momentum = self.state[parameter]["momentum"].lerp_(parameter.grad, 1 - _MOMENTUM)
            direction = _to_wide_matrix(parameter.grad.lerp_(momentum, _MOMENTUM).to(self._dtype))
            directions_by_shape[direction.shape].append((parameter, direction))

        for (_, column_count), parameter_directions in directions_by_shape.items():
            parameters, directions = zip(*parameter_directions, strict=True)
            updates = orthogonalize_matrices(torch.stack(directions))
            step_size = group["lr"] * _ADAMW_UPDATE_RMS * column_count**0.5
            for parameter, wide_update in zip(parameters, updates, strict=True):
                update = wide_update if len(wide_update) == len(parameter) else wide_update.T
                parameter.mul_(1 - group["lr"] * group["weight_decay"])
                parameter.sub_(update.reshape(parameter.shape), alpha=step_size)
