"""Formatting of transition models, trees and GMMs in Kaldi's text formats."""

from collections.abc import Iterable, Iterator

import numpy as np

from hybrid.gmm.diag_gmm import AmDiagGmm
from hybrid.hmm.transition_model import TransitionModel
from hybrid.hmm.tree import LEAF
from hybrid.lang.phones import PhoneSet

_WORD_BOUNDARY_TYPES = ("begin", "end", "internal", "singleton", "nonword")  # by `PhoneSet.positions`


def _format_numbers(values: Iterable[float]) -> str:
    return " ".join(f"{value:.7g}" for value in values)


def _format_matrix(name: str, matrix: np.ndarray) -> str:
    return f"<{name}> [\n" + "\n".join(map(_format_numbers, matrix.tolist())) + " ]"


def format_topology(transition_model: TransitionModel) -> Iterator[str]:
    """Yield the lines of Kaldi's `topo` file for `transition_model`."""
    phone_ids = _format_numbers(range(1, len(transition_model.tree.roots)))
    yield f"<Topology> <TopologyEntry> <ForPhones> {phone_ids} </ForPhones>"
    for state in range(transition_model.states_per_phone):
        yield f"<State> {state}"
        if transition_model.topology == "chain":
            yield "<ForwardPdfClass> 0 <SelfLoopPdfClass> 1"
        else:
            yield f"<PdfClass> {state}"
        yield f"<Transition> {state} 0.75 <Transition> {state + 1} 0.25 </State>"
    yield f"<State> {transition_model.states_per_phone} </State> </TopologyEntry> </Topology>"


def format_model(transition_model: TransitionModel, gmm: AmDiagGmm | None) -> Iterator[str]:
    """Yield the lines of Kaldi's `final.mdl`.

    If `gmm` is None, the file has only `transition_model`, which is all that most Kaldi programs read.
    """
    yield "<TransitionModel>"
    yield from format_topology(transition_model)
    if transition_model.topology == "chain":
        tag = "Tuples"
        self_loop_pdfs = transition_model.transition_id_to_pdf[1::2]
        rows = np.column_stack([transition_model.tied_states, self_loop_pdfs])
    else:
        tag = "Triples"
        rows = transition_model.tied_states
    yield f"<{tag}> {len(rows)}"
    yield from (" ".join(map(str, row)) for row in rows.tolist())
    log_probs = _format_numbers(-transition_model.transition_costs)
    yield f"</{tag}> <LogProbs> [ {log_probs} ]\n</LogProbs> </TransitionModel>"
    if gmm is not None:
        yield from _format_gmm(gmm)


def _format_gmm(gmm: AmDiagGmm) -> Iterator[str]:
    yield f"<DIMENSION> {gmm.means.shape[1]} <NUMPDFS> {gmm.pdf_count}"
    for pdf in range(gmm.pdf_count):
        gaussians = slice(gmm.offsets[pdf], gmm.offsets[pdf + 1])
        weights = gmm.counts[gaussians] / gmm.counts[gaussians].sum()
        yield f"<DiagGMM> <WEIGHTS> [ {_format_numbers(weights)} ]"
        yield _format_matrix("MEANS_INVVARS", gmm.means[gaussians] / gmm.variances[gaussians])
        yield _format_matrix("INV_VARS", 1 / gmm.variances[gaussians])
        yield "</DiagGMM>"


def format_tree(transition_model: TransitionModel) -> Iterator[str]:
    """Yield the lines of Kaldi's `tree`: table maps on the center phone and pdf class, then the questions."""
    tree = transition_model.tree
    leaf_pdfs = tree.leaf_pdfs

    def format_subtree(node: int, pdf_offset: int) -> str:
        if tree.columns[node] == LEAF:
            return f"CE {pdf_offset + leaf_pdfs[node]}"
        phone_ids = _format_numbers(np.flatnonzero(tree.sets[node]).tolist())
        no_subtree = format_subtree(tree.children[node], pdf_offset)
        yes_subtree = format_subtree(tree.children[node] + 1, pdf_offset)
        return f"SE {tree.columns[node]} [ {phone_ids} ]\n{{ {yes_subtree} {no_subtree} }}"

    pdf_offsets = range(0, transition_model.pdf_count, tree.pdf_count)  # a second one for chain self-loops
    yield f"ContextDependency 3 1 ToPdf TE 1 {len(tree.roots)} ( NULL"
    for roots in tree.roots[1:]:
        subtrees = [format_subtree(root, pdf_offset) for root in roots for pdf_offset in pdf_offsets]
        yield f"TE -1 {len(subtrees)} ( {' '.join(subtrees)} )"
    yield ") EndContextDependency"


def format_word_boundaries(phones: PhoneSet) -> Iterator[str]:
    """Yield the lines of Kaldi's `word_boundary.int` for `phones`."""
    for phone_id in range(1, len(phones)):
        yield f"{phone_id} {_WORD_BOUNDARY_TYPES[phones.positions[phone_id]]}"
