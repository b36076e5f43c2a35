import numpy as np

from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.gmm.nonspeech_model import add_nonspeech_gaussians


def test_nonspeech_gaussians_change_only_silence_pdf_scores():
    rng = np.random.default_rng(0)
    means = np.array([[0.0, 0], [4, 0], [-4, 0], [0, 4]])
    gmm = AmDiagGmm(np.arange(5), np.full(4, 100.0), means, np.ones((4, 2)))
    noise = (rng.standard_normal((2000, 2)) + rng.choice([-12, 12], (2000, 1))).astype(np.float32)
    silence_pdfs = np.array([0, 2])

    extended = add_nonspeech_gaussians(gmm, silence_pdfs, noise, 4)

    assert not np.isin(gmm.score_batch(noise[None]).argmax(axis=2), silence_pdfs).all()
    assert np.isin(extended.score_batch(noise[None]).argmax(axis=2), silence_pdfs).all()
    frames = means[None].astype(np.float32)
    change = (extended.score_batch(frames) - gmm.score_batch(frames))[0].diagonal()
    np.testing.assert_allclose(change, np.log([0.7, 1, 0.7, 1]), atol=1e-4)
