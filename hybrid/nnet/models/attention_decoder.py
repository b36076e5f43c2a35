"""An LSTM decoder with location-aware attention (Chorowski et al., 2015).

A query LSTM reads the previous tokens and produces the attention queries. An output LSTM reads the context
vectors. With teacher forcing, only the attention then has to run one token at a time.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import nn

from hybrid.hmm.transition_model import BLANK_PDF
from hybrid.nnet.options import AttentionDecoderOptions

type LstmState = tuple[torch.Tensor, torch.Tensor]

SOS_EOS_ID = BLANK_PDF  # the start-of-sentence and end-of-sentence token
_PADDING_ID = -100  # the default `ignore_index` of cross_entropy
_ATTENTION_DIM = 48
_LOCATION_RADIUS = 15  # frames of the previous attention weights that are convolved, on each side


class EncoderMemory(NamedTuple):
    """Attention keys and values projected from the encoder output, each (batch or 1, time, dim)."""

    keys: torch.Tensor
    values: torch.Tensor


class DecoderState(NamedTuple):
    """The decoder state after a token. The LSTM states are None before the first token."""

    attention_weights: torch.Tensor  # (batch, time)
    query_lstm_state: LstmState | None
    output_lstm_state: LstmState | None

    def select_hypotheses(self, indices: torch.Tensor) -> DecoderState:
        """Return the state of the batch entries at `indices`."""
        return DecoderState(
            self.attention_weights[indices],
            _select_lstm_state(self.query_lstm_state, indices),
            _select_lstm_state(self.output_lstm_state, indices),
        )


def _select_lstm_state(state: LstmState | None, indices: torch.Tensor) -> LstmState | None:
    if state is None:
        return None
    hidden_state, cell_state = state
    return hidden_state[:, indices], cell_state[:, indices]


class AttentionDecoder(nn.Module):
    """An autoregressive decoder of `token_count` tokens over encoder outputs of dimension `encoder_dim`.

    The submodule names are stored keys: `asking` is the query LSTM and `answering` the output LSTM.
    """

    def __init__(self, encoder_dim: int, token_count: int, options: AttentionDecoderOptions) -> None:
        super().__init__()
        self.options = options
        hidden_dim = options.decoder_width
        self.embedding = nn.Embedding(token_count, hidden_dim)
        self.asking = nn.LSTM(hidden_dim, hidden_dim, batch_first=True)
        self.answering = nn.LSTM(2 * hidden_dim, hidden_dim, batch_first=True)
        self.keys = nn.Linear(encoder_dim, _ATTENTION_DIM)
        self.values = nn.Linear(encoder_dim, hidden_dim)
        self.queries = nn.Linear(hidden_dim, _ATTENTION_DIM, bias=False)
        self.location = nn.Linear(2 * _LOCATION_RADIUS + 1, _ATTENTION_DIM, bias=False)
        self.energy = nn.Parameter(torch.randn(_ATTENTION_DIM) / 2)
        self.dropout = nn.Dropout(options.decoder_dropout)
        self.output = nn.Linear(2 * hidden_dim, token_count)

    def init_decoding(self, hidden: torch.Tensor, batch_size: int) -> tuple[EncoderMemory, DecoderState]:
        """Return the memory of `hidden` (batch_size or 1, time, encoder_dim) and the initial state.

        The initial attention weights are one-hot on the first frame.
        """
        attention_weights = torch.eye(1, hidden.shape[1], device=hidden.device).expand(batch_size, -1)
        memory = EncoderMemory(self.keys(hidden.float()), self.values(hidden.float()))
        return memory, DecoderState(attention_weights, None, None)

    def forward(
        self, token_ids: torch.Tensor, memory: EncoderMemory, state: DecoderState
    ) -> tuple[torch.Tensor, DecoderState]:
        """Return the next-token logits for `token_ids` (batch, length) and the state after the last token.

        The logits have shape (batch, length, token_count).
        """
        embeddings = self.dropout(self.embedding(token_ids))
        query_hidden, query_lstm_state = self.asking(embeddings, state.query_lstm_state)
        attention_weights = state.attention_weights
        weights_per_token = []
        for query in self.queries(query_hidden)[:, :, None].unbind(1):
            padded_weights = nn.functional.pad(attention_weights, (_LOCATION_RADIUS, _LOCATION_RADIUS))
            local_weights = padded_weights.unfold(1, self.location.in_features, 1)
            location_features = self.location(local_weights * _LOCATION_RADIUS)
            energies = (location_features + memory.keys).add_(query).tanh_() @ self.energy
            attention_weights = energies.softmax(dim=1)
            weights_per_token.append(attention_weights)
        context_vectors = torch.stack(weights_per_token, dim=1) @ memory.values
        output_lstm_input = self.dropout(torch.cat([query_hidden, context_vectors], dim=2))
        output_hidden, output_lstm_state = self.answering(output_lstm_input, state.output_lstm_state)
        logits = self.output(self.dropout(torch.cat([output_hidden, context_vectors], dim=2)))
        return logits, DecoderState(attention_weights, query_lstm_state, output_lstm_state)

    def compute_losses(
        self, hidden: torch.Tensor, token_sequences: Sequence[torch.Tensor], label_smoothing: float = 0.0
    ) -> torch.Tensor:
        """Return the negative log probability of each of `token_sequences`, including end of sentence.

        `hidden` is the encoder output, of shape (len(token_sequences) or 1, time, encoder_dim).
        """
        terminated = [nn.functional.pad(token_ids, (0, 1), value=SOS_EOS_ID) for token_ids in token_sequences]
        targets = nn.utils.rnn.pad_sequence(terminated, batch_first=True, padding_value=_PADDING_ID)
        targets = targets.to(hidden.device)
        inputs = nn.functional.pad(targets.clamp(min=0), (1, -1), value=SOS_EOS_ID)
        with torch.autocast(hidden.device.type, enabled=False):  # not every CPU has a bf16 LSTM kernel
            memory, state = self.init_decoding(hidden, len(token_sequences))
            logits, _ = self(inputs, memory, state)
        token_losses = nn.functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), reduction="none", label_smoothing=label_smoothing
        )
        return token_losses.view_as(targets).sum(dim=1)
