"""Options of the criteria, in a separate module so that editing a criterion invalidates only training."""

from dataclasses import dataclass
from typing import Literal

from hybrid.core.options import define_option
from hybrid.nnet.losses.registry import CRITERIA


@dataclass(frozen=True)
class CriterionOptions:
    """The sequence-training criterion and its hyperparameters."""

    criterion: Literal[*CRITERIA] = define_option(  # type: ignore[valid-type]
        "lfmmi", "training criterion; ce is the cross-entropy baseline"
    )
    leaves: int | None = define_option(None, "number of tree leaves for LF-MMI or CTC", minimum=1)
    leak: float | None = define_option(
        None, "interpolation weight of the unigram in LF-MMI's phone LM", minimum=0, less_than=1.001
    )
    tolerance: int | None = define_option(
        None, "frames by which LF-MMI or CTC may shift a phone from its alignment", minimum=0
    )
    cross_entropy: float = define_option(
        0.1, "weight of the cross-entropy regularization; CTC does not use it", minimum=0
    )
