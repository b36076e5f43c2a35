"""ArrayArchive as a mapping."""

import pickle

import numpy as np
import pytest

from hybrid.core.array_archive import ArrayArchive, write_archive

ARRAYS = {"b": np.arange(6).reshape(3, 2), "a": np.ones((1, 2), int), "c": np.zeros((2, 2), int)}


@pytest.fixture
def archive(tmp_path):
    write_archive(tmp_path, "test", [{"b": ARRAYS["b"], "a": ARRAYS["a"]}, {}, {"c": ARRAYS["c"]}])
    return ArrayArchive(tmp_path, "test")


def test_archive_maps_ids_to_arrays_in_storage_order(archive):
    assert list(archive) == ["b", "a", "c"]
    assert len(archive) == 3
    np.testing.assert_equal(dict(archive), ARRAYS)


def test_archive_raises_key_error_for_missing_id(archive):
    assert "missing" not in archive
    assert archive.get("missing") is None
    with pytest.raises(KeyError, match="missing"):
        archive["missing"]


def test_archive_returns_copies(archive):
    archive["a"][:] = 7
    np.testing.assert_array_equal(archive["a"], ARRAYS["a"])


def test_archive_is_picklable_and_compares_by_identity(archive):
    copy = pickle.loads(pickle.dumps(archive))
    np.testing.assert_equal(dict(copy), ARRAYS)
    assert copy != archive
    assert len({archive, archive, copy}) == 2
