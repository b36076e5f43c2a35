import numpy as np

from hybrid.features.cmvn import Cmvn
from hybrid.features.enhancement.denoising_autoencoder import FeatureDenoiser
from hybrid.features.fbank_mfcc import FbankOptions
from hybrid.features.pipeline import FeaturePipeline
from tests.features.signals import make_noise_bursts
from tests.synthetic import SAMPLE_RATE


def test_loaded_pipeline_with_wiener_filter_and_denoiser_streams_same_features_as_offline(tmp_path):
    rng = np.random.default_rng(0)
    weight_shapes = [(5 * 40, 16), (16, 40)]
    denoiser = FeatureDenoiser(
        [rng.normal(0, 0.1, shape).astype("f4") for shape in weight_shapes],
        [rng.normal(0, 0.1, shape[1]).astype("f4") for shape in weight_shapes],
    )
    cmvn = Cmvn("running", np.full(40, 10, "f4"), np.ones(40, "f4"))
    pipeline = FeaturePipeline(FbankOptions(SAMPLE_RATE, pitch=False, wiener=True), cmvn, denoiser=denoiser)
    pipeline.save(tmp_path)
    samples = (1000 * make_noise_bursts(rng) + 10 * rng.standard_normal(4 * SAMPLE_RATE)).astype(np.float32)

    accept_samples = FeaturePipeline.load(tmp_path).create_stream()
    chunks = np.array_split(samples, 23)
    streamed = np.concatenate([accept_samples(chunk, chunk is chunks[-1]) for chunk in chunks])
    np.testing.assert_allclose(streamed, pipeline([pipeline.extractor(samples)], [""])[0], atol=2e-3)
