import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.features.fbank_mfcc import MfccOptions, SpectralExtractor
from hybrid.features.registry import FEATURE_TYPES
from hybrid.kaldi.feature_config import apply_feature_config
from tests.features.make_kaldi_output import KALDI_CONFIGS, KALDI_OUTPUT_FILE, make_chirp

KALDI_FEATURES = np.load(KALDI_OUTPUT_FILE)


@pytest.mark.parametrize("config_name", KALDI_CONFIGS)
def test_features_under_config_match_kaldi(tmp_path, config_name):
    feature_type, flags = KALDI_CONFIGS[config_name]
    (tmp_path / "conf").write_text("\n".join(["--dither=0", *flags.split()]))
    extractor = SpectralExtractor(apply_feature_config(FEATURE_TYPES[feature_type](), tmp_path / "conf"))
    samples = make_chirp(16000).astype(np.float32)
    np.testing.assert_allclose(extractor(samples), KALDI_FEATURES[config_name], atol=3e-3, rtol=1e-3)
    if extractor.options.is_causal:
        accept_samples = extractor.create_stream()
        streamed = np.concatenate([accept_samples(chunk) for chunk in np.array_split(samples, 13)])
        np.testing.assert_allclose(streamed, KALDI_FEATURES[config_name], atol=3e-3, rtol=1e-3)


def test_config_accepts_kaldi_syntax_and_flags_override_it(tmp_path):
    (tmp_path / "conf").write_text(
        "\ufeff# telephone speech\r\n\r\n--use_energy=F   # only non-default option\r\n"
        "--sample-frequency=8000.0\r\n--frame-shift=10.0\r\n--allow-downsample\r\n--num-ceps=20\r\n"
    )
    options = apply_feature_config(MfccOptions(cepstra=15), tmp_path / "conf")
    assert options == MfccOptions(sample_rate=8000, cepstra=15)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--frame-shift=12.5", "--frame-shift is 12.5, but only 10"),
        ("--subtract-mean", "--subtract-mean is true, but only false"),
        ("--num-cepstra=13", "'--num-cepstra=13' is not an option"),
        ("num-ceps = 13", "is not an option"),
        ("--window-type=kaiser", "--window-type is 'kaiser'"),
    ],
)
def test_config_error_names_line_and_value(tmp_path, line, message):
    (tmp_path / "conf").write_text(f"--dither=0\n{line}\n")
    with pytest.raises(HybridError, match=f"conf:2: .*{message}"):
        apply_feature_config(MfccOptions(), tmp_path / "conf")
