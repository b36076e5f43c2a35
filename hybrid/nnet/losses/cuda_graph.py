"""CUDA graph capture for loops of small operations, whose run time on a GPU is mostly launch overhead."""

import functools
import math
import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

type Tensors = Sequence[torch.Tensor]
type TensorFunction = Callable[..., Tensors]

_REPLAY_LOCK = threading.Lock()


class _CapturedGraph(NamedTuple):
    """A CUDA graph with its static input and output buffers."""

    graph: torch.cuda.CUDAGraph
    inputs: Tensors
    outputs: Tensors


def capture_cuda_graph(*padded_axes: int) -> Callable[[TensorFunction], TensorFunction]:
    """Return a decorator that runs a function of float32 tensors as a CUDA graph, one for each shape.

    To limit the number of shapes, 3-D tensors are padded with arbitrary values to a power of two along
    `padded_axes`. No output may therefore depend on a higher index along those axes. For CPU tensors the
    function is called directly.
    """

    def pad_shape(shape: torch.Size) -> tuple[int, ...]:
        sizes = list(shape)
        if len(shape) == 3:
            for axis in padded_axes:
                sizes[axis] = _round_up_to_power_of_two(sizes[axis])
        return tuple(sizes)

    def trim_padding(tensor: torch.Tensor, unpadded_shape: torch.Size) -> torch.Tensor:
        if tensor.ndim == 3:
            for axis in padded_axes:
                tensor = tensor.narrow(axis, 0, unpadded_shape[axis])
        return tensor

    def decorate_function(function: TensorFunction) -> TensorFunction:
        @functools.wraps(function)
        def replay_graph(*inputs: torch.Tensor) -> Tensors:
            first_input = inputs[0]
            if not first_input.is_cuda:
                return function(*inputs)
            with _REPLAY_LOCK, torch.cuda.device(first_input.device):
                padded_shapes = [pad_shape(tensor.shape) for tensor in inputs]
                captured = _capture_graph(function, first_input.device, *padded_shapes)
                for static_input, tensor in zip(captured.inputs, inputs, strict=True):
                    trim_padding(static_input, first_input.shape).copy_(tensor)
                captured.graph.replay()
                return [trim_padding(output, first_input.shape).clone() for output in captured.outputs]

        return replay_graph

    return decorate_function


def _round_up_to_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


@functools.cache
def _capture_graph(function: TensorFunction, device: torch.device, *shapes: Sequence[int]) -> _CapturedGraph:
    """Capture `function` for inputs of `shapes`."""

    def get_static_tensor(slot: int, shape: Sequence[int]) -> torch.Tensor:
        element_count = math.prod(shape)
        buffer = _get_static_buffer(device, slot, _round_up_to_power_of_two(element_count))
        return buffer[:element_count].view(*shape)

    inputs = [get_static_tensor(slot, shape) for slot, shape in enumerate(shapes)]
    # cuBLAS cannot initialize during capture, so a warm-up call comes first. It also gives the output shapes.
    output_shapes = [output.shape for output in function(*inputs)]
    outputs = [get_static_tensor(slot, shape) for slot, shape in enumerate(output_shapes, len(inputs))]
    graph = torch.cuda.CUDAGraph()
    memory_pool, stream = _get_capture_resources(device)
    with torch.cuda.graph(graph, memory_pool, stream, capture_error_mode="thread_local"):
        for static_output, result in zip(outputs, function(*inputs), strict=True):
            static_output.copy_(result)
    return _CapturedGraph(graph, inputs, outputs)


@functools.cache
def _get_static_buffer(device: torch.device, _slot: int, element_count: int) -> torch.Tensor:
    """Return a buffer that all graphs share, so that memory does not grow with the number of shapes."""
    return torch.zeros(element_count, device=device)


@functools.cache
def _get_capture_resources(device: torch.device) -> tuple:
    """Return the memory pool for the intermediate tensors of all graphs, and the capture stream."""
    return torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
