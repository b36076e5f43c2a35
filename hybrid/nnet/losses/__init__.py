"""Losses: LF-MMI for any PyTorch training loop, and the interface of the trainer's criteria.

Importing this package does not import torch.
"""

from typing import TYPE_CHECKING

from hybrid.core.lazy_exports import make_lazy_getattr

if TYPE_CHECKING:
    from hybrid.core.ragged import Ragged
    from hybrid.hmm.alignment import SupervisedFeatures
    from hybrid.nnet.acoustic_model import compute_log_priors
    from hybrid.nnet.data.chunk_sampler import ChunkBatch
    from hybrid.nnet.losses.base import Criterion, CriterionContext, NetworkOutput, TrainingDefaults
    from hybrid.nnet.losses.lfmmi_loss import LfMmiLoss
    from hybrid.nnet.losses.options import CriterionOptions
    from hybrid.nnet.losses.registry import CRITERIA, find_criterion

__all__ = [
    "CRITERIA",
    "ChunkBatch",
    "Criterion",
    "CriterionContext",
    "CriterionOptions",
    "LfMmiLoss",
    "NetworkOutput",
    "Ragged",
    "SupervisedFeatures",
    "TrainingDefaults",
    "compute_log_priors",
    "find_criterion",
]

__getattr__ = make_lazy_getattr(
    __name__,
    {
        "hybrid.core.ragged": ["Ragged"],
        "hybrid.hmm.alignment": ["SupervisedFeatures"],
        "hybrid.nnet.acoustic_model": ["compute_log_priors"],
        "hybrid.nnet.data.chunk_sampler": ["ChunkBatch"],
        "hybrid.nnet.losses.base": ["Criterion", "CriterionContext", "NetworkOutput", "TrainingDefaults"],
        "hybrid.nnet.losses.lfmmi_loss": ["LfMmiLoss"],
        "hybrid.nnet.losses.options": ["CriterionOptions"],
        "hybrid.nnet.losses.registry": ["CRITERIA", "find_criterion"],
    },
)
