import torch

from hybrid.nnet.train.muon import orthogonalize_matrices


def test_orthogonalization_preserves_singular_vectors_and_equalizes_singular_values():
    torch.manual_seed(0)
    left_vectors, _, right_vectors = torch.linalg.svd(torch.randn(1, 4, 9), full_matrices=False)
    matrices = left_vectors * torch.tensor([50, 9, 3, 1]) @ right_vectors
    singular_value_matrices = left_vectors.mT @ orthogonalize_matrices(matrices) @ right_vectors.mT
    torch.testing.assert_close(singular_value_matrices[0], torch.eye(4), rtol=0.35, atol=1e-3)
