"""Insertion of synthetic non-speech around and between training utterances, as silence.

Corpora are trimmed to their speech. A model that has seen nothing else decodes long noise as words.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_MIN_CLIP_FRAMES = 30
_MAX_PADDING_FRAMES = 200
_MAX_EXAMPLE_FRAMES = 1500  # for joining two utterances; the cost of CTC is quadratic in the length
_STANDALONE_PROBABILITY = 1 / 3  # such clips are twice as long, and so get half of the frames


class TrainingExample(NamedTuple):
    """An utterance's (time, dim) features before CMVN, its 1-D targets and its speaker id."""

    features: np.ndarray
    targets: np.ndarray
    speaker: str


@dataclass(frozen=True)
class NonspeechInserter:
    """Adds excerpts of `clips` to training examples.

    Attributes:
        clips: The (time, dim) features of non-speech, before CMVN.
        fraction: The non-speech to add, relative to the duration of the examples.
        join_targets: Returns the targets of a left part, a number of silent frames and a right part.
    """

    clips: Sequence[np.ndarray]
    fraction: float
    join_targets: Callable[[np.ndarray, int, np.ndarray], np.ndarray]

    def insert_nonspeech(
        self, examples: Sequence[TrainingExample], rng: np.random.Generator
    ) -> list[TrainingExample]:
        """Return `examples` with at most `fraction` times their frames added.

        Each excerpt is prepended or appended to an example, inserted between two examples of one speaker,
        or added as a separate example.
        """
        frame_count = int(self.fraction * sum(len(example.features) for example in examples))
        utterances = list(examples)
        standalone_clips: list[TrainingExample] = []
        empty = TrainingExample(examples[0].features[:0], examples[0].targets[:0], "")
        while frame_count >= _MIN_CLIP_FRAMES:
            is_standalone = rng.random() < _STANDALONE_PROBABILITY
            length = rng.integers(_MIN_CLIP_FRAMES, _MAX_PADDING_FRAMES) * (2 if is_standalone else 1)
            excerpt = self._draw_excerpt(min(int(length), frame_count), rng)
            frame_count -= len(excerpt)
            if is_standalone:
                speaker = f"non-speech {len(standalone_clips)}"  # no speaker id contains a space
                standalone_clips.append(self._join_examples(empty, excerpt, empty, speaker))
                continue
            index = int(rng.integers(len(utterances)))
            utterance = utterances[index]
            placement = rng.choice(["before", "after", "between"])
            if placement == "before":
                utterances[index] = self._join_examples(empty, excerpt, utterance, utterance.speaker)
            elif placement == "between" and _can_join_next(utterances, index):
                next_utterance = utterances.pop(index + 1)
                utterances[index] = self._join_examples(utterance, excerpt, next_utterance, utterance.speaker)
            else:
                utterances[index] = self._join_examples(utterance, excerpt, empty, utterance.speaker)
        return utterances + standalone_clips

    def _draw_excerpt(self, max_frame_count: int, rng: np.random.Generator) -> np.ndarray:
        clip = self.clips[int(rng.integers(len(self.clips)))]
        start = rng.integers(max(len(clip) - max_frame_count, 0) + 1)
        return clip[start : start + max_frame_count]

    def _join_examples(
        self, left: TrainingExample, excerpt: np.ndarray, right: TrainingExample, speaker: str
    ) -> TrainingExample:
        features = np.concatenate([left.features, excerpt, right.features])
        return TrainingExample(
            features, self.join_targets(left.targets, len(excerpt), right.targets), speaker
        )


def _can_join_next(utterances: Sequence[TrainingExample], index: int) -> bool:
    """Return whether utterances `index` and `index + 1` share a speaker and fit `_MAX_EXAMPLE_FRAMES`."""
    if index + 1 == len(utterances):
        return False
    first, second = utterances[index : index + 2]
    is_short = len(first.features) + len(second.features) <= _MAX_EXAMPLE_FRAMES
    return is_short and first.speaker == second.speaker
