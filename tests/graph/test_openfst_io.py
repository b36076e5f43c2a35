import numpy as np
import pytest

from hybrid.core.errors import HybridError
from hybrid.graph.openfst_io import from_kaldifst, read_fst, to_kaldifst, write_fst
from tests.oracles import make_random_fst

FST = make_random_fst(np.random.default_rng(0), state_count=20, label_count=5)


def test_kaldifst_round_trip_preserves_fst():
    converted = to_kaldifst(FST)
    assert (converted.num_states, converted.start) == (20, FST.start)
    restored = from_kaldifst(converted)
    np.testing.assert_array_equal(np.sort(restored.arcs), np.sort(FST.arcs))
    np.testing.assert_array_equal(restored.final_costs, FST.final_costs)


def test_read_fst_rejects_truncated_file(tmp_path):
    path = tmp_path / "a.fst"
    write_fst(path, FST.to_csr())
    content = path.read_bytes()
    for length in range(0, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(HybridError):
            read_fst(path)
