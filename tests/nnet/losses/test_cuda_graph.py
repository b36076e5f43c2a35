import pytest
import torch

from hybrid.nnet.losses.cuda_graph import capture_cuda_graph
from tests.nnet.devices import DEVICES


@pytest.mark.parametrize("device", DEVICES)
def test_cuda_graph_results_are_correct_for_all_shapes_after_later_calls(device):
    @capture_cuda_graph(1, 2)
    def compute_cumulative_sums(values, scale):
        return (values * scale).cumsum(2), values.cumsum(0)

    torch.manual_seed(0)
    shapes = [(4, 7, 5), (4, 5, 8), (2, 16, 8), (4, 7, 5), (1, 1, 1), (9, 33, 3)]
    inputs = [(torch.randn(shape, device=device), torch.randn(1, device=device)) for shape in shapes]
    results = [compute_cumulative_sums(values, scale) for values, scale in inputs]
    for (values, scale), (last_axis_sums, first_axis_sums) in zip(inputs, results, strict=True):
        torch.testing.assert_close(last_axis_sums, values.cumsum(2) * scale)
        torch.testing.assert_close(first_axis_sums, values.cumsum(0))
