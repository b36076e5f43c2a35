"""Hugging Face causal LMs as sentence scorers, and the loader of neural LMs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from hybrid.core.errors import HybridError, require_extra
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.torch_device import TorchDevice, configure_torch_threads
from hybrid.lattice.nbest_rescoring import SentenceScorer
from hybrid.nnet.lm.lstm_lm import LSTM_LM_HEADER_FILE, LstmLm

_BATCH_TOKENS = 512
_PADDING_ID = -100  # the default `ignore_index` of cross_entropy


def load_sentence_scorer(name: str, device: DeviceOptions) -> SentenceScorer:
    """Load the LM `name` onto `device`: an LSTM LM directory, or a Hugging Face model name or path."""
    torch_device = TorchDevice.from_options(device)
    configure_torch_threads()
    if (Path(name) / LSTM_LM_HEADER_FILE).exists():
        return LstmLm.load(Path(name), torch_device)
    return CausalLm(name, torch_device)


class CausalLm:
    """A Hugging Face causal LM. Input is lowercased, because uppercase text is rare in its training data."""

    is_pretrained = True

    def __init__(self, name: str, torch_device: TorchDevice) -> None:
        with require_extra("hf"):
            from transformers import AutoModelForCausalLM, AutoTokenizer
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model: torch.nn.Module = AutoModelForCausalLM.from_pretrained(
                name, trust_remote_code=False, use_safetensors=True
            )
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise HybridError(
                f"cannot load the LM '{name}': {reason} Use a causal LM in safetensors format."
            ) from None
        self._model = model.to(torch_device.device).eval()
        self._torch_device = torch_device

    @torch.inference_mode()
    def compute_log_probs(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """Return the natural log probability of each of `sentences`, including end of sentence."""
        eos_id = self._tokenizer.eos_token_id
        bos_id = eos_id if self._tokenizer.bos_token_id is None else self._tokenizer.bos_token_id
        texts = [" ".join(words).lower() for words in sentences]
        encodings = self._tokenizer(texts, add_special_tokens=False)["input_ids"]
        sequences = [torch.tensor([bos_id, *token_ids, eos_id]) for token_ids in encodings]
        padded_sequences = torch.nn.utils.rnn.pad_sequence(
            sequences, batch_first=True, padding_value=_PADDING_ID
        )
        batch_size = max(1, _BATCH_TOKENS // padded_sequences.shape[1])
        sentence_losses = []
        with self._torch_device.autocast():
            for token_ids in padded_sequences.to(self._torch_device.device).split(batch_size):
                # A causal model does not attend to right padding, so no attention mask is needed.
                logits = self._model(token_ids[:, :-1].clamp(min=0), use_cache=False).logits
                token_losses = torch.nn.functional.cross_entropy(
                    logits.flatten(0, 1), token_ids[:, 1:].flatten(), reduction="none"
                )
                sentence_losses.append(token_losses.view(len(token_ids), -1).sum(dim=1))
        return -torch.cat(sentence_losses).double().cpu().numpy()
