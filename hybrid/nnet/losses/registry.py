"""The criteria of sequence training, by name. Importing this module does not import torch."""

import pkgutil

CRITERIA = {
    "lfmmi": "hybrid.nnet.losses.lfmmi:LfMmiCriterion",
    "ctc": "hybrid.nnet.losses.phone_ctc:PhoneCtcLoss",
    "smbr": "hybrid.nnet.losses.lattice_discriminative:SmbrLoss",
    "mpe": "hybrid.nnet.losses.lattice_discriminative:MpeLoss",
    "mmi": "hybrid.nnet.losses.lattice_discriminative:MmiLoss",
    "ce": "hybrid.nnet.losses.cross_entropy:CrossEntropyFineTuning",
}


def find_criterion(name: str) -> type:
    """Import and return the `Criterion` subclass that `CRITERIA` lists under `name`."""
    return pkgutil.resolve_name(CRITERIA[name])
