"""A record of the resources, besides its training speech, that a model was trained with."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hybrid.core.hashing import hash_file


class Provenance(NamedTuple):
    """The external resources that a model depends on. Derived models inherit them.

    Attributes:
        pretrained: Whether a pretrained encoder computes its features or those of a distillation teacher.
        transferred: Whether its hidden layers were initialized from another network.
        sounds: The hashes of the noise and RIR files used to augment its training data.
    """

    pretrained: bool = False
    transferred: bool = False
    sounds: tuple[str, ...] = ()

    def merge(self, other: Provenance) -> Provenance:
        """Return the union of this provenance and `other`."""
        return Provenance(
            pretrained=self.pretrained or other.pretrained,
            transferred=self.transferred or other.transferred,
            sounds=tuple(sorted({*self.sounds, *other.sounds})),
        )


def record_augmentation_sources(paths: Iterable[Path]) -> Provenance:
    """Return the provenance of training with the noise and RIR files in `paths`."""
    return Provenance(sounds=tuple(sorted(map(hash_file, paths))))
