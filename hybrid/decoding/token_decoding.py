"""Graph-free decoding with an end-to-end model: no lexicon, external LM or lattices."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.corpus.utterance import Utterance
from hybrid.decoding.batch import BatchDecoder, DatasetDecoder
from hybrid.decoding.lattice_scoring import write_hypotheses
from hybrid.decoding.speech_scoring import transform_speech_runs
from hybrid.execution.parallel_map import PerProcessLazyValue, map_in_threads
from hybrid.features.endpointer import SpeechRuns
from hybrid.lang.phones import PhoneSet
from hybrid.lang.tokenizer import Tokenizer
from hybrid.model.asr_model import AsrModel
from hybrid.nnet.acoustic_model import TorchAcousticModel
from hybrid.nnet.ctc_attention_search import ctc_greedy_search, joint_ctc_attention_search


def decode_without_graph(
    lazy_model: PerProcessLazyValue[AsrModel],
    utterances: Sequence[Utterance],
    data_directory: Path,
    output_directory: Path,
    beam_size: int,
) -> dict[str, Any]:
    """Decode `utterances`, write the hypotheses to `output_directory` and return entries of result.json.

    A model with an attention decoder uses joint CTC/attention beam search with `beam_size` hypotheses,
    and any other uses CTC greedy search. Cached features are read from `data_directory`.
    """
    model = lazy_model.get()
    if model.family != "end_to_end" or not isinstance(model.acoustic_model, TorchAcousticModel):
        raise HybridError(
            "--method units requires an end-to-end model that is not exported to ONNX. Omit that flag."
        )
    decoder = DatasetDecoder(model, lambda: _make_batch_decoder(lazy_model.get(), beam_size))
    hypotheses: dict[str, list[str]] = {}
    for batch_hypotheses in decoder.decode_utterances(utterances, data_directory):
        hypotheses |= batch_hypotheses
    metadata = {
        "lm": "none",
        "reading_cpu_s": 0,
        "streaming": model.can_stream and not model.acoustic_model.attention_decoder,
    }
    return decoder.metadata | metadata | write_hypotheses(output_directory, utterances, hypotheses)


def _make_batch_decoder(model: AsrModel, beam_size: int) -> BatchDecoder[list[str]]:
    acoustic_model = cast(TorchAcousticModel, model.acoustic_model)
    tokenizer = Tokenizer(PhoneSet(model.transition_model.phones))

    def decode_run(features: np.ndarray) -> list[str]:
        if acoustic_model.attention_decoder:
            return tokenizer.decode(joint_ctc_attention_search(acoustic_model, features, beam_size))
        return tokenizer.decode(ctc_greedy_search(acoustic_model, features))

    def decode_utterance(runs: SpeechRuns) -> list[str]:
        return [word for features in runs.features for word in decode_run(features)]

    def decode_batch(batch: Sequence[Utterance], speech_runs: list[SpeechRuns]) -> Iterator[list[str]]:
        speakers = [utterance.speaker for utterance in batch]
        return map_in_threads(decode_utterance, transform_speech_runs(model.front_end, speech_runs, speakers))

    return BatchDecoder(model, decode_batch, remove_words=lambda _: [])
