"""Word lattices: determinization, best and n-best paths, posteriors, MBR decoding and rescoring."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.lattice.forward_backward import LatticeScales
    from hybrid.lattice.word_lattice import Hypothesis, LatticeArc, OraclePath, WordLattice

__all__ = ["Hypothesis", "LatticeArc", "LatticeScales", "OraclePath", "WordLattice"]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.lattice.forward_backward": ["LatticeScales"],
        "hybrid.lattice.word_lattice": ["Hypothesis", "LatticeArc", "OraclePath", "WordLattice"],
    },
)
