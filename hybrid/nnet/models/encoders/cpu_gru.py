"""A GRU layer with a custom autograd function for training on CPUs.

On a CPU, torch's GRU records every time step in autograd. This implementation batches all non-recurrent
computation over the sequence, and trains about three times as fast.
"""

from typing import Any

import torch
from torch import nn


class SummedGru(nn.GRU):
    """A GRU layer from (batch, time, input_dim) to (batch, time, hidden_dim) that sums its directions."""

    def __init__(self, input_dim: int, hidden_dim: int, bidirectional: bool) -> None:
        super().__init__(input_dim, hidden_dim, batch_first=True, bidirectional=bidirectional)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:  # type: ignore[override]
        if inputs.is_cuda or torch.jit.is_tracing() or torch.compiler.is_exporting():
            states, _ = super().forward(inputs)
            if self.bidirectional:
                return states[..., : self.hidden_size] + states[..., self.hidden_size :]
            return states

        parameters_by_direction: Any = self.all_weights
        input_weights, recurrent_weights, input_biases, recurrent_biases = zip(
            *parameters_by_direction, strict=True
        )
        inputs = inputs.transpose(0, 1).contiguous()
        projections = [nn.functional.linear(inputs, input_weights[0], input_biases[0])]
        if self.bidirectional:
            projections.append(nn.functional.linear(inputs, input_weights[1], input_biases[1]).flip(0))
        states_by_direction = _GruRecurrence.apply(
            torch.stack(projections, dim=1), torch.stack(recurrent_weights), torch.stack(recurrent_biases)
        ).unbind(1)
        states = states_by_direction[0]
        if self.bidirectional:
            states = states + states_by_direction[1].flip(0)
        return states.transpose(0, 1).contiguous()


class _GruRecurrence(torch.autograd.Function):
    """The GRU recurrence over projected inputs of shape (time, directions, batch, 3 * hidden_dim).

    The last axis holds the reset, update and candidate terms, in torch's order. The recurrent weights have
    shape (directions, 3 * hidden_dim, hidden_dim), and the output (time, directions, batch, hidden_dim).
    """

    @staticmethod
    def forward(context: Any, inputs: torch.Tensor, weights: torch.Tensor, biases: torch.Tensor) -> Any:
        hidden_dim = weights.shape[2]
        # After the loop, `activations` holds the two gates and the recurrent term of the candidate.
        activations = inputs.float() + biases[:, None]
        candidates = inputs[..., 2 * hidden_dim :].float().clone()
        activations[..., 2 * hidden_dim :] = biases[:, None, 2 * hidden_dim :]
        states = activations.new_zeros(len(activations) + 1, *activations.shape[1:3], hidden_dim)
        state = states[0]
        transposed_weights = weights.mT.contiguous()
        time_steps = zip(
            activations,
            activations[..., : 2 * hidden_dim],
            *activations.chunk(3, dim=3),
            candidates,
            states[1:],
            strict=True,
        )
        for activation, gates, reset_gate, update_gate, recurrent_term, candidate, next_state in time_steps:
            activation.baddbmm_(state, transposed_weights)
            gates.sigmoid_()
            candidate.addcmul_(reset_gate, recurrent_term).tanh_()
            state = torch.lerp(candidate, state, update_gate, out=next_state)
        context.save_for_backward(activations, candidates, states, weights)
        context.dtype = inputs.dtype
        return states[1:]

    @staticmethod
    def backward(context: Any, output_grads: torch.Tensor) -> Any:
        activations, candidates, states, weights = context.saved_tensors
        reset_gates, update_gates, recurrent_terms = activations.chunk(3, dim=3)
        # `grads` starts as the derivative of each state with respect to its three pre-activations. The loop
        # multiplies it by the gradient of the state.
        grads = torch.empty_like(activations)
        candidate_derivatives = (1 - update_gates).mul_(1 - candidates.square())
        reset_grads, update_grads, candidate_grads = grads.chunk(3, dim=3)
        torch.mul(candidate_derivatives, reset_gates, out=candidate_grads)
        torch.mul(candidate_grads * recurrent_terms, 1 - reset_gates, out=reset_grads)
        torch.mul(states[1:] - candidates, 1 - update_gates, out=update_grads)

        state_grads = torch.cat([torch.zeros_like(output_grads[:1]), output_grads])
        time_steps = zip(
            grads,
            grads.unflatten(3, (3, -1)),
            update_gates,
            state_grads[1:],
            state_grads[1:, :, :, None],
            state_grads[:-1],
            strict=True,
        )
        for grad, grad_by_term, update_gate, state_grad, broadcast_grad, previous_grad in [*time_steps][::-1]:
            grad_by_term.mul_(broadcast_grad)
            previous_grad.addcmul_(state_grad, update_gate).baddbmm_(grad, weights)

        flat_grads = grads.transpose(0, 1).to(context.dtype).flatten(1, 2)
        previous_states = states[:-1].transpose(0, 1).to(context.dtype).flatten(1, 2)
        weight_grads = flat_grads.mT @ previous_states
        bias_grads = grads.sum(dim=(0, 2))
        # The candidate's input term, unlike its recurrent term, is not multiplied by the reset gate.
        torch.mul(candidate_derivatives, state_grads[1:], out=candidate_grads)
        return grads, weight_grads, bias_grads
