"""Tests of the feature extraction commands."""

import shutil

import numpy as np

from hybrid.features.store import FeatureArchive


def test_make_fbank_with_lhotse_extractor_matches_builtin_frames(recipe, run_hybrid, tmp_path):
    data_directory = shutil.copytree(recipe.work / "data/train", tmp_path / "data")
    flags = ("--extractor", "kaldi-fbank", "--extractor-config", '{"num_filters": 30}')
    run_hybrid("make-fbank", data_directory, *flags)
    builtin_archive = FeatureArchive(recipe.work / "data/train", "fbank")
    lhotse_archive = FeatureArchive(data_directory, "fbank")
    assert lhotse_archive.lengths == builtin_archive.lengths
    utterance_ids = list(builtin_archive.lengths)
    builtin_features = np.concatenate(builtin_archive.read(utterance_ids))
    lhotse_features = np.concatenate(lhotse_archive.read(utterance_ids))
    assert lhotse_features.shape[1] == 30
    assert np.corrcoef(builtin_features.max(axis=1), lhotse_features.max(axis=1))[0, 1] > 0.95
