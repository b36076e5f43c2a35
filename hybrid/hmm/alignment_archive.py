"""Stored alignments, read together with the transition model that defines their ids."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.array_conversion import to_numpy
from hybrid.core.errors import FileError, HybridError
from hybrid.core.ragged import Ragged
from hybrid.hmm.alignment import split_to_phones
from hybrid.hmm.transition_model import TransitionModel
from hybrid.lang.phones import PhoneSet

ALIGNMENT_ARCHIVE = "alignments"


class AlignedPhone(NamedTuple):
    """One phone segment of an alignment.

    Attributes:
        name: The phone's name in the lexicon, such as "AH" or "SIL".
        phone_id: The word-position-dependent id of the phone, as in the lang's `phones.txt`.
        start_frame: The index of the segment's first frame.
        frame_count: The segment's duration in frames.
    """

    name: str
    phone_id: int
    start_frame: int
    frame_count: int


class FrameAlignment:
    """The alignment of one utterance. Its `len` is the number of frames.

    Args:
        transition_ids: One transition id per frame, as an integer array or tensor of shape (frames,).
        transition_model: The model that defines the ids.

    Raises:
        HybridError: `transition_ids` has another shape or dtype, or an id that the model doesn't have.
    """

    def __init__(self, transition_ids: ArrayLike, transition_model: TransitionModel) -> None:
        ids = to_numpy(transition_ids)
        if ids.ndim != 1 or not len(ids) or not np.issubdtype(ids.dtype, np.integer):
            raise HybridError(
                f"transition_ids has shape {ids.shape} and dtype {ids.dtype}. "
                "Pass a non-empty integer array of shape (frames,)."
            )
        max_id = len(transition_model.transition_id_to_pdf) - 1
        if ids.min() < 1 or ids.max() > max_id:
            raise HybridError(
                f"transition_ids range from {ids.min()} to {ids.max()}, "
                f"but transition_model has ids from 1 to {max_id}."
            )
        self.transition_ids = ids.astype(np.int32)
        self.transition_model = transition_model

    def __len__(self) -> int:
        return len(self.transition_ids)

    def __repr__(self) -> str:
        phone_names = " ".join(segment.name for segment in self.phone_segments)
        return f"<FrameAlignment of {len(self)} frames: {phone_names}>"

    @property
    def pdf_ids(self) -> np.ndarray:
        """The pdf of each frame, of shape (frames,). These are the targets of cross-entropy training."""
        return self.transition_model.transition_id_to_pdf[self.transition_ids]

    @property
    def phone_ids(self) -> np.ndarray:
        """The word-position-dependent phone id of each frame, of shape (frames,)."""
        return self.transition_model.transition_id_to_phone[self.transition_ids]

    @property
    def phone_segments(self) -> list[AlignedPhone]:
        """The phones in time order, with their names and frame ranges."""
        phones = PhoneSet(self.transition_model.phones)
        segments = split_to_phones(self.transition_model, Ragged.from_rows([self.transition_ids]))
        start_frames = segments.start_frames
        phone_ids = self.phone_ids[start_frames].tolist()
        frame_counts = np.diff(start_frames, append=len(self)).tolist()
        return [
            AlignedPhone(phones.names[phones.base_indices[phone_id]], phone_id, start_frame, frame_count)
            for phone_id, start_frame, frame_count in zip(
                phone_ids, start_frames.tolist(), frame_counts, strict=True
            )
        ]


class AlignmentArchive(Mapping[str, FrameAlignment]):
    """The alignments in `directory`, by utterance id. Each is read from disk when it is accessed.

    Attributes:
        transition_model: The model that defines the transition ids and pdfs of the alignments.
    """

    def __init__(self, directory: Path) -> None:
        if not (directory / f"{ALIGNMENT_ARCHIVE}.json").is_file():
            raise FileError(directory, None, "it has no alignments. Use a directory such as exp/tri3_ali.")
        self.transition_model = TransitionModel.load(directory)
        self._archive = ArrayArchive(directory, ALIGNMENT_ARCHIVE)

    def __getitem__(self, utterance_id: str) -> FrameAlignment:
        return FrameAlignment(self._archive.read([utterance_id])[0], self.transition_model)

    def __contains__(self, utterance_id: object) -> bool:
        return utterance_id in self._archive.lengths

    def __iter__(self) -> Iterator[str]:
        return iter(self._archive.lengths)

    def __len__(self) -> int:
        return len(self._archive.lengths)

    # Compare by identity, as ArrayArchive does. Mapping's `==` would read every alignment.
    __eq__ = object.__eq__
    __hash__ = object.__hash__


def load_alignments(directory: str | Path) -> AlignmentArchive:
    """Open the alignments in `directory`, such as `exp/tri3_ali`, as a mapping by utterance id.

    An alignment has one element per feature frame. Utterances that failed to align are absent.

    Raises:
        HybridError: `directory` is not an alignment directory.
    """
    return AlignmentArchive(Path(directory))
