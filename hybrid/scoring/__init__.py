"""Error rates, confidence intervals, confidence calibration and error analysis."""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.scoring.bootstrap import ConfidenceInterval
    from hybrid.scoring.comparison import PairedComparison, compare_systems, compute_wer, read_transcripts
    from hybrid.scoring.wer import ErrorCounts, ErrorRates

__all__ = [
    "ConfidenceInterval",
    "ErrorCounts",
    "ErrorRates",
    "PairedComparison",
    "compare_systems",
    "compute_wer",
    "read_transcripts",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.scoring.bootstrap": ["ConfidenceInterval"],
        "hybrid.scoring.comparison": [
            "PairedComparison",
            "compare_systems",
            "compute_wer",
            "read_transcripts",
        ],
        "hybrid.scoring.wer": ["ErrorCounts", "ErrorRates"],
    },
)
