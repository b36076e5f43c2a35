"""Tests of `hybrid import mfcc` and `import fbank`."""

import kaldi_native_io
import numpy as np
import pytest
import soundfile

from hybrid.core.errors import HybridError
from hybrid.features import FbankOptions, MfccOptions, load_features
from hybrid.kaldi.table_io import open_table_writer
from tests.features.make_kaldi_output import KALDI_CONFIGS, KALDI_OUTPUT_FILE, make_chirp

KALDI_FEATURES = np.load(KALDI_OUTPUT_FILE)


def write_data_and_table(directory, matrices):
    """Write a data directory with the chirp once for each of `matrices`, and return their rspecifier."""
    soundfile.write(directory / "chirp.wav", make_chirp(16000), 16000)
    utterance_ids = [f"u{index:02}" for index in range(len(matrices))]
    for file_name, value in [("wav.scp", directory / "chirp.wav"), ("utt2spk", "speaker"), ("text", "a")]:
        (directory / file_name).write_text("".join(f"{key} {value}\n" for key in utterance_ids))
    with open_table_writer(f"ark:{directory}/feats.ark", kaldi_native_io.FloatMatrixWriter) as write_entry:
        for utterance_id, matrix in zip(utterance_ids, matrices, strict=True):
            write_entry(utterance_id, matrix)
    return f"ark:{directory}/feats.ark"


@pytest.mark.parametrize(
    ("feature_type", "name", "expected_options"),
    [
        ("mfcc", "mfcc16000", MfccOptions(16000)),
        ("mfcc", "mfcc_defaults", MfccOptions(16000, use_energy=True)),
        ("mfcc", "hires", MfccOptions(16000, mel_bins=40, cepstra=40, low_freq=40, high_freq=-400)),
        ("fbank", "fbank_defaults", FbankOptions(16000, mel_bins=23)),
    ],
)
def test_import_infers_options_from_audio(run_hybrid, tmp_path, feature_type, name, expected_options):
    run_hybrid("import", feature_type, write_data_and_table(tmp_path, [KALDI_FEATURES[name]]), tmp_path)
    features = load_features(tmp_path, feature_type)
    assert features.feature_options == expected_options
    np.testing.assert_array_equal(features["u00"], KALDI_FEATURES[name])


def test_import_needs_config_for_uncommon_options(run_hybrid, tmp_path):
    table = write_data_and_table(tmp_path, [KALDI_FEATURES["htk_c0"]])
    with pytest.raises(HybridError, match=r"u00 \(23 frames of 13 coefficients\) don't match its audio"):
        run_hybrid("import", "mfcc", table, tmp_path)
    (tmp_path / "mfcc.conf").write_text("\n".join(KALDI_CONFIGS["htk_c0"][1].split()))
    run_hybrid("import", "mfcc", "--mfcc-config", tmp_path / "mfcc.conf", table, tmp_path)
    assert load_features(tmp_path, "mfcc").feature_options.window_type == "hamming"


@pytest.mark.parametrize(
    "matrix",
    [KALDI_FEATURES["mfcc16000"] - KALDI_FEATURES["mfcc16000"].mean(axis=0), KALDI_FEATURES["deltas"]],
    ids=["cmvn", "deltas"],
)
def test_import_rejects_postprocessed_features(run_hybrid, tmp_path, matrix):
    with pytest.raises(HybridError, match="don't match its audio"):
        run_hybrid("import", "mfcc", write_data_and_table(tmp_path, [matrix]), tmp_path)


def test_import_rejects_table_with_mixed_options(run_hybrid, tmp_path):
    matrices = [KALDI_FEATURES["mfcc16000"]] * 10 + [KALDI_FEATURES["mfcc_defaults"]] * 10
    with pytest.raises(HybridError, match="features of u19 don't match"):
        run_hybrid("import", "mfcc", write_data_and_table(tmp_path, matrices), tmp_path)


def test_import_omits_features_with_nan(run_hybrid, tmp_path):
    matrices = [np.full((23, 13), np.nan, np.float32), *[KALDI_FEATURES["mfcc16000"]] * 2]
    run_hybrid("import", "mfcc", write_data_and_table(tmp_path, matrices), tmp_path)
    assert list(load_features(tmp_path, "mfcc")) == ["u01", "u02"]


def test_export_replaces_only_its_own_files(run_hybrid, tmp_path):
    table = write_data_and_table(tmp_path, [KALDI_FEATURES["mfcc16000"]])
    run_hybrid("import", "mfcc", table, tmp_path)
    for _ in range(2):
        run_hybrid("export", "features", tmp_path, "mfcc", f"ark,scp:{tmp_path}/new.ark,{tmp_path}/new.scp")
    wav_scp = (tmp_path / "wav.scp").read_text()
    with pytest.raises(HybridError, match=r"wav\.scp: hybrid export features did not write"):
        run_hybrid("export", "features", tmp_path, "mfcc", f"ark,scp:{tmp_path}/new.ark,{tmp_path}/wav.scp")
    assert (tmp_path / "wav.scp").read_text() == wav_scp
