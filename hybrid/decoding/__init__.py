"""Decoding score matrices with a graph, recognition results, and stored lattices and alignments."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.decoding.decode_directory import load_lattices
    from hybrid.decoding.decoder import Decoder
    from hybrid.decoding.transcript import Alternative, Segment, Transcript, Word
    from hybrid.hmm.alignment_archive import AlignedPhone, AlignmentArchive, FrameAlignment, load_alignments
    from hybrid.hmm.transition_model import TransitionModel
    from hybrid.lattice.word_lattice import Hypothesis, WordLattice

__all__ = [
    "AlignedPhone",
    "AlignmentArchive",
    "Alternative",
    "Decoder",
    "FrameAlignment",
    "Hypothesis",
    "Segment",
    "Transcript",
    "TransitionModel",
    "Word",
    "WordLattice",
    "load_alignments",
    "load_lattices",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.decoding.decode_directory": ["load_lattices"],
        "hybrid.decoding.decoder": ["Decoder"],
        "hybrid.decoding.transcript": ["Alternative", "Segment", "Transcript", "Word"],
        "hybrid.hmm.alignment_archive": [
            "AlignedPhone",
            "AlignmentArchive",
            "FrameAlignment",
            "load_alignments",
        ],
        "hybrid.hmm.transition_model": ["TransitionModel"],
        "hybrid.lattice.word_lattice": ["Hypothesis", "WordLattice"],
    },
)
