"""The command that exports a decoding graph as plain arrays, which any k2 version can load.

    arrays = {name: torch.from_numpy(array) for name, array in numpy.load("HCLG.npz").items()}
    shape = k2.ragged.create_ragged_shape2(arrays["row_splits"])
    fsa = k2.Fsa(arrays["arcs"], k2.RaggedTensor(shape, arrays["words"]))

The FSA is arc-sorted and epsilon-free. Labels are pdf id + 1, so the log-likelihood matrix needs one unused
first column. The ragged `aux_labels` are the word ids of words.txt, and -1 on arcs into the final state.
"""

from pathlib import Path
from typing import Annotated

import numpy as np

from hybrid.core.errors import FileError
from hybrid.core.text_io import write_lines
from hybrid.execution.step_cache import run_step
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY, load_decoding_graph
from hybrid.graph.k2_fsa import to_k2
from hybrid.hmm.transition_model import TransitionModel


def export_k2(
    model_directory: Annotated[Path, "a model directory with a decoding graph"],
    output_directory: Annotated[Path, "receives HCLG.npz and words.txt"],
) -> None:
    """Write the decoding graph of `model_directory` to `output_directory` as `HCLG.npz` and `words.txt`."""
    graph_directory = model_directory / GRAPH_DIRECTORY

    def write_outputs(staging_directory: Path) -> None:
        graph, lang = load_decoding_graph(graph_directory, TransitionModel.load(model_directory))
        fsa = to_k2(graph)
        aux_labels = fsa.get_aux_labels()
        np.savez(
            staging_directory / "HCLG.npz",
            arcs=fsa.arcs,
            words=aux_labels.values,
            row_splits=aux_labels.offsets,
        )
        symbol_lines = (f"{word} {word_id}" for word_id, word in enumerate(lang.words))
        write_lines(staging_directory / "words.txt", symbol_lines)

    if not (graph_directory / "graph.json").exists():
        message = "this is not a model directory with a decoding graph. Use one such as work/model."
        raise FileError(model_directory, None, message)
    run_step(
        "export_k2", output_directory, write_outputs, {"model": model_directory, "graph": graph_directory}
    )
