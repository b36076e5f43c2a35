"""Decoding a data set in batches with any decoder, so that memory use does not grow with its size."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hybrid.core.array_archive import ArrayArchive
from hybrid.core.batching import split_into_batches
from hybrid.core.errors import report_failures
from hybrid.corpus.audio import warn_if_upsampled
from hybrid.corpus.utterance import Recording, Utterance, batch_by_speaker
from hybrid.execution.parallel_map import PerProcessLazyValue, get_job_count, has_cluster, map_batches
from hybrid.execution.progress import track_progress
from hybrid.execution.step_manifest import StepManifest
from hybrid.features.endpointer import SpeechRuns
from hybrid.features.store import extract_speech_features, open_cached_features
from hybrid.model.asr_model import AsrModel

type DecodeFunction[Result] = Callable[[Sequence[Utterance], list[SpeechRuns]], Iterable[Result | None]]

_UTTERANCES_PER_JOB = 40
_WARM_UP_UTTERANCE = Utterance("", Recording("", ""), "")


class BatchResult[Result](NamedTuple):
    """The results and error messages of one batch by utterance id, with its audio and CPU seconds."""

    results: dict[str, Result]
    failures: dict[str, str]
    audio_s: float
    cpu_s: float


class BatchDecoder[Result]:
    """Extracts the features of a batch of utterances, decodes them and measures the CPU time.

    Args:
        model: The model whose feature extractor is used.
        decode_batch: Maps utterances and their speech runs to results, with None where no path survived.
        remove_words: Maps a result to one without words. It is applied to utterances without speech.
        get_cpu_time: Returns the CPU time in seconds.
    """

    def __init__(
        self,
        model: AsrModel,
        decode_batch: DecodeFunction[Result],
        remove_words: Callable[[Result], Result],
        get_cpu_time: Callable[[], float] = time.process_time,
    ) -> None:
        self._extractor = model.front_end.extractor
        self._decode_batch = decode_batch
        self._remove_words = remove_words
        self._get_cpu_time = get_cpu_time
        # Warm up, so that the RTF excludes loading the JIT kernels.
        silence_features = self._extractor(np.zeros(self._extractor.rate_hz // 10, np.float32))
        list(decode_batch([_WARM_UP_UTTERANCE], [SpeechRuns([silence_features], [0], len(silence_features))]))

    def __call__(
        self, batch: Sequence[Utterance], cached_features: ArrayArchive | None
    ) -> BatchResult[Result]:
        """Decode `batch`, reading its features from `cached_features` if that is not None."""
        start_cpu_s = self._get_cpu_time()
        failures: dict[str, str] = {}
        speech_runs = extract_speech_features(self._extractor, batch, failures, cached_features)
        readable_utterances = [utterance for utterance in batch if utterance.id in speech_runs]
        outputs: Iterable[Result | None] = []
        if readable_utterances:
            outputs = self._decode_batch(readable_utterances, list(speech_runs.values()))
        results = {}
        for utterance_id, result in zip(speech_runs, outputs, strict=True):
            if result is None:
                failures[utterance_id] = "no path survived pruning. Increase --beam."
            elif not speech_runs[utterance_id].features:
                results[utterance_id] = self._remove_words(result)
            else:
                results[utterance_id] = result
        audio_s = sum(runs.frame_count for runs in speech_runs.values()) * self._extractor.frame_shift_s
        return BatchResult(results, failures, audio_s, self._get_cpu_time() - start_cpu_s)


class DatasetDecoder[Result]:
    """Distributes the batches of a data set to decoders, and accumulates their audio and CPU time.

    `make_batch_decoder` is called once in each process that decodes.
    """

    def __init__(self, model: AsrModel, make_batch_decoder: Callable[[], BatchDecoder[Result]]) -> None:
        self._model = model
        self._batch_decoder = PerProcessLazyValue(make_batch_decoder)
        self._audio_s = 0.0
        self._cpu_s = 0.0

    def decode_utterances(
        self, utterances: Sequence[Utterance], data_directory: Path, by_speaker: bool = False
    ) -> Iterator[dict[str, Result]]:
        """Yield the results of each batch by utterance id, then report the failed utterances.

        Cached features are read from `data_directory`. With `by_speaker`, each batch is one speaker.
        """
        front_end = self._model.front_end
        warn_if_upsampled(utterances, front_end.extractor.rate_hz)
        cached_features = open_cached_features(data_directory, front_end.feature_options, utterances)
        if cached_features is not None:
            # The RTF includes the pretrained encoder that computed these features.
            self._cpu_s += StepManifest.read(data_directory / front_end.feature_type).cpu_s
        batches = self._make_batches(utterances, by_speaker)
        batch_decoder = self._batch_decoder  # the pickled closure must not capture `self` and its model
        batch_results = map_batches(lambda batch: batch_decoder.get()(batch, cached_features), batches)
        failures: dict[str, str] = {}
        for batch_result in track_progress(batch_results, "decoding", len(batches)):
            failures |= batch_result.failures
            self._audio_s += batch_result.audio_s
            self._cpu_s += batch_result.cpu_s
            yield batch_result.results
        report_failures(failures, len(utterances), "decode")

    @property
    def metadata(self) -> dict[str, Any]:
        """The entries of result.json that describe the model and the decoding time."""
        return {
            "family": self._model.family,
            "adapted": self._model.is_adapted,
            "streaming": self._model.can_stream,
            "pretrained": self._model.provenance.pretrained,
            "parameters": self._model.acoustic_model.parameter_count,
            "audio_s": round(self._audio_s, 2),
            "frame_shift_s": self._model.frame_shift_s,
            "lattice_cpu_s": round(self._cpu_s, 3),
        }

    def _make_batches(self, utterances: Sequence[Utterance], by_speaker: bool) -> list[Sequence[Utterance]]:
        """Split `utterances` into batches, one per speaker if `by_speaker`.

        Otherwise the target size is `_UTTERANCES_PER_JOB` per job. No result depends on the batch size.
        """
        if by_speaker:
            return list(batch_by_speaker(utterances, lambda _: 1, 1))
        batch_size = _UTTERANCES_PER_JOB * (1 if has_cluster() else get_job_count())
        if self._model.is_adapted:
            return list(batch_by_speaker(utterances, lambda _: 1, batch_size))
        return list(split_into_batches(utterances, batch_size))
