"""A word-level LSTM language model."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from hybrid.core.batching import split_by_size
from hybrid.core.serialization import load_header, load_tensors, save_header, save_tensors
from hybrid.execution.torch_device import TorchDevice
from hybrid.nnet.options import LstmLmOptions
from hybrid.nnet.train.distributed import DeferredLoss
from hybrid.nnet.train.trainer import DataShard

LSTM_LM_HEADER_FILE = "lstm_lm.json"
_WEIGHTS_FILE = "lstm_lm.safetensors"
_PADDING_ID = -1
_SOS_EOS_ID = 0
_UNKNOWN_ID = 1
_FIRST_WORD_ID = 2
_MAX_SENTENCE_WORDS = 100  # longer sentences are split for training


class LstmLm(nn.Module):
    """An LSTM LM over the vocabulary `words`.

    All other words map to one class, whose probability is divided evenly among `rare_word_count` words.
    """

    is_pretrained = False

    def __init__(
        self, words: Sequence[str], rare_word_count: int, options: LstmLmOptions, torch_device: TorchDevice
    ) -> None:
        super().__init__()
        self.words = words
        self.rare_word_count = rare_word_count
        self.options = options
        self._torch_device = torch_device
        self._word_ids = {word: word_id for word_id, word in enumerate(words, _FIRST_WORD_ID)}
        class_count = _FIRST_WORD_ID + len(words)
        self.embedding = nn.Embedding(class_count, options.width)
        self.lstm = nn.LSTM(options.width, options.width, options.layers, batch_first=True)
        self.dropout = nn.Dropout(options.dropout)
        self.output = nn.Linear(options.width, class_count)
        nn.init.normal_(self.embedding.weight, std=options.width**-0.5)
        self.to(torch_device.device)

    @classmethod
    def from_sentences(
        cls, sentences: Sequence[Sequence[str]], options: LstmLmOptions, torch_device: TorchDevice
    ) -> Self:
        """Return an untrained LM over the `options.vocabulary` most frequent words of `sentences`.

        Words that occur only once are excluded.
        """
        word_counts = Counter(word for sentence in sentences for word in sentence)
        words = [word for word, count in word_counts.most_common(options.vocabulary) if count > 1]
        return cls(words, max(len(word_counts) - len(words), 1), options, torch_device)

    def forward(self, word_ids: torch.Tensor) -> torch.Tensor:
        """Map padded `word_ids` (batch, length) to next-word logits (unpadded_word_count, class_count)."""
        with torch.autocast(word_ids.device.type, enabled=False):  # not every CPU has a bf16 LSTM kernel
            embeddings = self.embedding(word_ids.clamp(min=0)) * self.options.width**0.5
            hidden, _ = self.lstm(self.dropout(embeddings))
        return self.output(self.dropout(hidden[word_ids != _PADDING_ID]))

    def _make_inputs_and_targets(
        self, sentences: Sequence[Sequence[str]]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the padded input ids, and the target class of each row of the logits."""
        sequences = [
            torch.tensor([_SOS_EOS_ID, *(self._word_ids.get(word, _UNKNOWN_ID) for word in words)])
            for words in sentences
        ]
        inputs = nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=_PADDING_ID)
        targets = torch.cat([sequence.roll(-1) for sequence in sequences])
        return inputs.to(self._torch_device.device), targets.to(self._torch_device.device)

    def make_data_shard(self, sentences: Sequence[Sequence[str]], label_smoothing: float = 0.0) -> DataShard:
        """Return `sentences` as training data, in minibatches of similar lengths that each epoch shuffles."""
        chunks = [
            words[start : start + _MAX_SENTENCE_WORDS]
            for words in sentences
            for start in range(0, len(words), _MAX_SENTENCE_WORDS)
        ]
        chunks.sort(key=len)
        target_counts = [len(words) + 1 for words in chunks]
        batch_ranges = split_by_size(target_counts, self.options.batch_words)
        cross_entropy = nn.CrossEntropyLoss(reduction="sum", label_smoothing=label_smoothing)

        def make_batch(batch_range: range) -> DeferredLoss:
            inputs, targets = self._make_inputs_and_targets(chunks[batch_range.start : batch_range.stop])
            return DeferredLoss(len(targets), lambda: cross_entropy(self(inputs), targets))

        def iterate_batches(_epoch: int) -> Iterator[DeferredLoss]:
            return (make_batch(batch_ranges[index]) for index in torch.randperm(len(batch_ranges)).tolist())

        return DataShard(sum(target_counts), self.options.batch_words, iterate_batches)

    @torch.inference_mode()
    def compute_log_probs(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the natural log probability of each of `sentences`, including end of sentence."""
        inputs, targets = self._make_inputs_and_targets(sentences)
        self.eval()
        with self._torch_device.autocast():
            word_losses = nn.functional.cross_entropy(self(inputs), targets, reduction="none")
        word_losses = word_losses + (targets == _UNKNOWN_ID) * math.log(self.rare_word_count)
        losses_by_sentence = word_losses.split([len(words) + 1 for words in sentences])
        return -np.array([losses.sum().item() for losses in losses_by_sentence])

    def save(self, directory: Path) -> None:
        """Write lstm_lm.json and lstm_lm.safetensors to `directory`."""
        save_header(
            directory / LSTM_LM_HEADER_FILE,
            options=asdict(self.options),
            rare_words=self.rare_word_count,
            words=self.words,
        )
        arrays = {name: tensor.cpu().numpy() for name, tensor in self.state_dict().items()}
        save_tensors(directory / _WEIGHTS_FILE, arrays)

    @classmethod
    def load(cls, directory: Path, torch_device: TorchDevice) -> Self:
        """Load the LM that `save` wrote to `directory` onto `torch_device`."""
        header = load_header(directory / LSTM_LM_HEADER_FILE)
        arrays = load_tensors(directory / _WEIGHTS_FILE)
        model = cls(header["words"], header["rare_words"], LstmLmOptions(**header["options"]), torch_device)
        model.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return model
