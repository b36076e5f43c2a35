import numpy as np
import pytest

from hybrid.core.errors import FileError
from hybrid.graph.decoding_graph import compile_graph, load_graph_arrays, save_graph_arrays
from hybrid.graph.fst import Fst, make_arcs

TRANSITION_ID_TO_PDF = np.arange(-1, 5)


@pytest.mark.parametrize(
    ("arcs", "expected_message"),
    [
        pytest.param(make_arcs(0, 2, 1), "out of range", id="target"),
        pytest.param(make_arcs(0, 1, 5), "out of range", id="pdf"),
        pytest.param(make_arcs(0, 1, 1, 9), "out of range", id="word"),
        pytest.param(make_arcs(0, 1, 1, 0, np.nan), "NaN", id="cost"),
        pytest.param(make_arcs(np.array([0, 1]), np.array([1, 0])), "cycle of epsilon", id="epsilons"),
    ],
)
def test_load_graph_rejects_invalid_arcs(tmp_path, arcs, expected_message):
    save_graph_arrays(tmp_path, compile_graph(Fst(arcs, np.zeros(2)), TRANSITION_ID_TO_PDF))
    with pytest.raises(FileError, match=expected_message):
        load_graph_arrays(tmp_path, pdf_count=4, word_count=9)
