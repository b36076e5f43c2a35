"""Word-position-dependent phones: each base phone has four ids, with Kaldi's suffixes _B, _E, _I and _S."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

SILENCE = "SIL"
SPOKEN_NOISE = "SPN"
OPTIONAL_SILENCE = 1  # the phone id of silence between words; id 0 is epsilon
WORD_BEGIN, WORD_END, WORD_INTERNAL, WORD_SINGLETON, BETWEEN_WORDS = range(5)

_POSITION_SUFFIXES = ("_B", "_E", "_I", "_S")
_POSITION_COUNT = len(_POSITION_SUFFIXES)
_FIRST_POSITIONAL_ID = 2
# IPA stress marks before a phone; after it, digits (AH0, ang4, a_55), superscript digits or IPA tone letters.
_VARIANT_PATTERN = re.compile(
    r"(?P<stress>[\u02c8\u02cc]?)(?P<stem>.+?)(?P<tone>_?[0-9]+|[⁰¹²³⁴⁵⁶⁷⁸⁹]+|[˥˦˧˨˩]+)?", re.DOTALL
)


@dataclass(frozen=True)
class PhoneSet:
    """A phone inventory. Its length is the number of phone ids, including epsilon and optional silence."""

    names: tuple[str, ...]  # base phones, without position suffixes; silence and spoken noise come first

    @classmethod
    def from_names(cls, names: Iterable[str]) -> Self:
        """Return the phone set with silence, spoken noise, and the distinct `names` in sorted order."""
        return cls((SILENCE, SPOKEN_NOISE, *sorted(set(names) - {SILENCE, SPOKEN_NOISE})))

    def __len__(self) -> int:
        return _FIRST_POSITIONAL_ID + _POSITION_COUNT * len(self.names)

    @cached_property
    def symbols(self) -> list[str]:
        """The symbol of each phone id, as in phones.txt."""
        return ["<eps>", SILENCE, *(name + suffix for name in self.names for suffix in _POSITION_SUFFIXES)]

    @cached_property
    def base_indices(self) -> np.ndarray:
        """The index in `names` of each phone id. Epsilon, the context at utterance boundaries, is silence."""
        positional_bases = np.repeat(np.arange(len(self.names)), _POSITION_COUNT)
        return np.concatenate([[0] * _FIRST_POSITIONAL_ID, positional_bases])

    @cached_property
    def _stems_and_marks(self) -> list[tuple[str, str]]:
        """Each name, split into the phone and its stress or tone mark, which is empty for most phones.

        A mark counts only if it occurs on several phones, so that numbered phones (p1, p2) stay distinct.
        """
        splits = []
        stems_by_mark = defaultdict(set)
        for name in self.names:
            match = _VARIANT_PATTERN.fullmatch(name)
            assert match
            stem = match["stem"]
            mark = "" if stem.isdigit() else match["stress"] + (match["tone"] or "")
            splits.append((stem, mark))
            stems_by_mark[mark].add(stem)
        return [
            (stem, mark) if mark and len(stems_by_mark[mark]) > 1 else (name, "")
            for name, (stem, mark) in zip(self.names, splits, strict=True)
        ]

    @cached_property
    def name_roots(self) -> list[int]:
        """The decision tree root of each of `names`, numbered in order of first occurrence."""
        root_by_stem: dict[str, int] = {}
        return [root_by_stem.setdefault(stem, len(root_by_stem)) for stem, _ in self._stems_and_marks]

    @cached_property
    def root_indices(self) -> np.ndarray:
        """The decision tree root of each phone id. Stress and tone variants of a phone share one.

        These are the lines of Kaldi's `sets.txt`. Without such variants, they equal `base_indices`.
        """
        return np.array(self.name_roots)[self.base_indices]

    @cached_property
    def tone_questions(self) -> np.ndarray:
        """For each stress or tone mark, the mask of the phone ids that have it: Kaldi's extra questions.

        The shape is (marks, phone ids). If no phones share a root, there are no rows.
        """
        marks = np.array([mark for _, mark in self._stems_and_marks])[self.base_indices]
        if np.array_equal(self.root_indices, self.base_indices):
            return np.zeros((0, len(self)), bool)
        return np.unique(marks[marks != ""])[:, None] == marks

    @cached_property
    def positions(self) -> np.ndarray:
        """The word position of each phone id: one of the WORD_* constants, or BETWEEN_WORDS."""
        word_positions = np.tile(np.arange(_POSITION_COUNT), len(self.names))
        return np.concatenate([[BETWEEN_WORDS] * _FIRST_POSITIONAL_ID, word_positions])

    @cached_property
    def is_speech(self) -> np.ndarray:
        """A mask over phone ids that excludes epsilon, silence and spoken noise."""
        return self.base_indices > self.names.index(SPOKEN_NOISE)

    def pronunciations_to_ids(self, pronunciations: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the concatenated phone ids of `pronunciations`, each a nonempty sequence of base phones."""
        name_to_first_id = {
            name: _FIRST_POSITIONAL_ID + _POSITION_COUNT * index for index, name in enumerate(self.names)
        }
        first_ids = np.array(
            [name_to_first_id[name] for phones in pronunciations for name in phones], np.int32
        )
        lengths = np.array([len(phones) for phones in pronunciations])
        last_indices = np.cumsum(lengths) - 1
        positions = np.full(len(first_ids), WORD_INTERNAL, np.int32)
        positions[last_indices - lengths + 1] = WORD_BEGIN
        positions[last_indices] = np.where(lengths == 1, WORD_SINGLETON, WORD_END)
        return first_ids + positions
