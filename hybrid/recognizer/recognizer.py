"""`hybrid.Recognizer`, the Python interface to a model directory."""

import copy
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from hybrid.core.errors import HybridError
from hybrid.core.options import apply_overrides, validate_options
from hybrid.core.text_io import split_words
from hybrid.corpus.segmentation import AudioSegment
from hybrid.decoding.contextual_biasing import (
    BiasingOptions,
    BiasingVocabulary,
    Phrase,
    compute_phrase_costs,
    get_single_word_phrase_ids,
    make_phrase_grammar,
)
from hybrid.decoding.decode_directory import DecodeDirectory
from hybrid.decoding.lattice_decoder import parse_search_options
from hybrid.decoding.lattice_scoring import LatticeScoringOptions
from hybrid.decoding.pipeline import DecodingPipeline
from hybrid.decoding.transcript import Segment, Transcript
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.parallel_map import map_in_threads
from hybrid.features.audio_samples import validate_sample_rate
from hybrid.graph.biasing_subgraph import insert_biasing_subgraph, load_entry_arcs
from hybrid.graph.hclg import compose_with_lexicon
from hybrid.graph.hclg_graph import GRAPH_DIRECTORY, HclgGraph
from hybrid.lang.lexicon import Pronunciation
from hybrid.lattice.word_lattice import WordLattice
from hybrid.lm.ngram import NgramModel
from hybrid.model.asr_model import AsrModel, get_final_lm_directory
from hybrid.model.pronunciation_lookup import PronunciationLookup
from hybrid.recognizer.audio_input import AudioInput, iterate_audio_segments, map_audio_segments
from hybrid.recognizer.frame_outputs import compute_recording_scores, decode_recording_lattices
from hybrid.recognizer.long_audio_alignment import Alignment, align_transcript
from hybrid.recognizer.streaming import BufferedStream, OnlineStream, RecognitionStream, StreamOptions

# Maps a word to its space-separated phones, or to several such pronunciation variants.
Pronunciations = Mapping[str, str | Sequence[str]]


class Recognizer:
    """Transcribes, streams and aligns audio with a saved model. It is immutable and thread-safe.

    Args:
        model_directory: A model directory that has a graph, such as work/model.
        device: "auto", "cpu", "cuda", "cuda:N" or, for an ONNX model, "tensorrt".
        precision: The precision of the network: "auto" (fp32), "bf16" or "fp32".
        weights_from: A decode directory of this model, graph and LM, whose lattice scoring parameters
            replace the model's.
        lm_weight: Overrides the LM weight, which divides the acoustic scores.
        word_penalty: Overrides the word insertion penalty.
        **search_options: The fields of `SearchOptions`, such as `beam=12`.

    Attributes:
        graph: The model's decoding graph, without biasing phrases or a rescoring LM.
    """

    def __init__(
        self,
        model_directory: str | Path,
        device: str = "auto",
        precision: Any = "auto",
        *,
        weights_from: str | Path | None = None,
        lm_weight: float | None = None,
        word_penalty: float | None = None,
        **search_options: Any,
    ) -> None:
        self.model_directory = Path(model_directory)
        graph_directory = self.model_directory / GRAPH_DIRECTORY
        model = AsrModel.load(self.model_directory, validate_options(DeviceOptions(device, precision)))
        self.pipeline = DecodingPipeline.load(
            model,
            graph_directory,
            get_final_lm_directory(self.model_directory),
            parse_search_options(search_options),
        )
        parameters = self.pipeline.scoring_parameters
        if weights_from is not None:
            decode = DecodeDirectory(Path(weights_from))
            decode.require_decoded_with(self.model_directory)
            parameters = decode.scoring_parameters
        parameters = apply_overrides(
            parameters, validate_options(LatticeScoringOptions(lm_weight, word_penalty))
        )
        self.pipeline = replace(self.pipeline, scoring_parameters=parameters)
        self._unbiased_pipeline = self.pipeline
        self._pronunciation_lookup = PronunciationLookup(self.pipeline.lang, self.model_directory)
        lang = self.pipeline.lang
        transition_model = model.transition_model
        self._entry_arcs = load_entry_arcs(
            graph_directory, self.pipeline.graph, transition_model, len(lang.words)
        )
        self.graph = HclgGraph(
            graph=self.pipeline.graph,
            lang=lang,
            transition_model=transition_model,
            lm=NgramModel.load(graph_directory),
            score_dim=transition_model.pdf_count,
            entry_arcs=self._entry_arcs,
        )

    @property
    def rate_hz(self) -> int:
        """The model's sample rate. Audio at another rate is resampled."""
        return self.pipeline.model.front_end.extractor.rate_hz

    @property
    def frame_shift_s(self) -> float:
        """The seconds per output frame, which is a row of scores or a frame of a lattice."""
        return self.pipeline.model.frame_shift_s

    def transcribe(self, audio: AudioInput, rate_hz: int | None = None, nbest: int = 0) -> Transcript:
        """Return the transcript of `audio`, with word times and confidences.

        Args:
            audio: A path, an utterance, or an array or tensor of shape (time,) or (time, channels).
                Samples are int16, or floats in [-1, 1].
            rate_hz: The sample rate, required if `audio` is samples.
            nbest: The maximum number of alternatives for each segment.
        """
        return Transcript(tuple(self.segments(audio, rate_hz, nbest)))

    def segments(self, audio: AudioInput, rate_hz: int | None = None, nbest: int = 0) -> Iterator[Segment]:
        """Yield the segments of `transcribe(audio, rate_hz, nbest)`, each as soon as it is decoded."""
        remaining_segments = iterate_audio_segments(audio, rate_hz, self.rate_hz)
        first_segments = list(itertools.islice(remaining_segments, 2))
        # A list of one segment is decoded in the calling thread, which reuses its search buffers.
        audio_segments: Iterable[AudioSegment] = first_segments
        if len(first_segments) > 1:
            audio_segments = itertools.chain(first_segments, remaining_segments)
        return map_in_threads(lambda segment: self.pipeline.recognize_segment(segment, nbest), audio_segments)

    def transcribe_batch(
        self, batch: Iterable[AudioInput], rate_hz: int | None = None, nbest: int = 0
    ) -> list[Transcript]:
        """Return `transcribe(audio, rate_hz, nbest)` for each audio in `batch`, decoded in parallel."""
        recognize_segment = functools.partial(self.pipeline.recognize_segment, nbest=nbest)
        results = map_audio_segments(recognize_segment, self._segment_batch(batch, rate_hz))
        return [Transcript(tuple(segments)) for segments in results]

    def compute_scores(self, audio: AudioInput, rate_hz: int | None = None) -> np.ndarray:
        """Return the acoustic log-likelihoods of `audio`, which `Decoder(self.graph)` can decode.

        `audio` and `rate_hz` are as in `transcribe`. The result is float32, of shape (output_frames,
        pdf_count), with no acoustic scale. A network's scores are its log posteriors minus its log priors.
        """
        return compute_recording_scores(self.pipeline, self._segment_batch([audio], rate_hz))[0]

    def compute_posteriors(self, audio: AudioInput, rate_hz: int | None = None) -> np.ndarray:
        """Return the softmax of `compute_scores(audio, rate_hz)`, of shape (output_frames, pdf_count).

        Each row sums to 1. These are the pdf posteriors under a uniform prior, without the graph.
        """
        return _compute_softmax(self.compute_scores(audio, rate_hz))

    def compute_posteriors_batch(
        self, batch: Iterable[AudioInput], rate_hz: int | None = None
    ) -> list[np.ndarray]:
        """Return `compute_posteriors(audio, rate_hz)` for each audio in `batch`, computed in parallel."""
        score_matrices = compute_recording_scores(self.pipeline, self._segment_batch(batch, rate_hz))
        return [_compute_softmax(scores) for scores in score_matrices]

    def decode_lattice(self, audio: AudioInput, rate_hz: int | None = None) -> WordLattice:
        """Return the word lattice of `audio`, after any LM rescoring and biasing, with the tuned scales.

        `audio` and `rate_hz` are as in `transcribe`. The lattices of the segments of long audio are
        concatenated. Frame 0 is the start of `audio`.
        """
        return self.decode_lattice_batch([audio], rate_hz)[0]

    def decode_lattice_batch(
        self, batch: Iterable[AudioInput], rate_hz: int | None = None
    ) -> list[WordLattice]:
        """Return `decode_lattice(audio, rate_hz)` for each audio in `batch`, decoded in parallel."""
        return decode_recording_lattices(self.pipeline, self._segment_batch(batch, rate_hz))

    def _segment_batch(
        self, batch: Iterable[AudioInput], rate_hz: int | None
    ) -> Iterator[Iterator[AudioSegment]]:
        """Return a lazy iterator over the segments of each audio in `batch`."""
        # An array is ambiguous: its first axis could be time or the batch.
        if isinstance(batch, str) or hasattr(batch, "__array__") or not isinstance(batch, Iterable):
            raise HybridError(
                f"batch has type {type(batch).__name__}. Pass a list of paths, utterances, arrays or tensors."
            )
        return (iterate_audio_segments(audio, rate_hz, self.rate_hz) for audio in batch)

    def stream(self, rate_hz: int | None = None, nbest: int = 0, **options: float) -> RecognitionStream:
        """Return a stream that decodes one recording incrementally.

        Args:
            rate_hz: The sample rate of the input. The default is the model's.
            nbest: The maximum number of alternatives for each segment.
            **options: `chunk_s` and `endpoint_s`, the fields of `StreamOptions`.
        """
        rate_hz = validate_sample_rate(self.rate_hz if rate_hz is None else rate_hz)
        stream_options = validate_options(StreamOptions(**options))
        if self.pipeline.model.can_stream:
            return OnlineStream(self.pipeline, rate_hz, nbest, stream_options)
        return BufferedStream(self.pipeline, rate_hz, nbest, stream_options)

    def align(
        self,
        audio: AudioInput,
        text: str,
        rate_hz: int | None = None,
        pronunciations: Pronunciations | None = None,
    ) -> Alignment:
        """Return the word and phone alignment of the transcript `text`, which may be long and inexact.

        `audio` and `rate_hz` are as in `transcribe`. `pronunciations` override the lexicon and G2P.
        """
        words = self._normalize_text(text)
        overrides = self._parse_pronunciations(pronunciations or {})
        if not words:
            raise HybridError("the transcript has no words. Specify the text that is spoken in the audio.")
        lang = self._pronunciation_lookup.make_lang(words, overrides)
        return align_transcript(
            self._unbiased_pipeline, lang, words, lambda: iterate_audio_segments(audio, rate_hz, self.rate_hz)
        )

    def with_phrases(
        self,
        phrases: Iterable[str],
        pronunciations: Pronunciations | None = None,
        boost: float | None = None,
        only: bool = False,
        max_phones: float = math.inf,
    ) -> Self:
        """Return a recognizer that is biased toward `phrases`, instead of any earlier ones.

        Args:
            phrases: Words or phrases, which may be OOV.
            pronunciations: Overrides of the lexicon and G2P. Unless `only` is true, a word here that is
                in no phrase becomes a phrase itself.
            boost: The biasing weight in [0, 1]: 0.5 halves a phrase's LM cost. None selects at most 0.5.
            only: Whether to reject all speech that is not a sequence of `phrases`.
            max_phones: A limit on the total number of phones in the pronunciations of `phrases`.
        """
        if isinstance(phrases, str):
            raise HybridError(f"phrases is the string {phrases!r}. Pass a list, such as ['new york'].")
        options = validate_options(BiasingOptions(boost, only))
        overrides = self._parse_pronunciations(pronunciations or {})
        normalized_phrases = {phrase for phrase in map(self._normalize_text, phrases) if phrase}
        if not options.only:
            phrase_words = {word for phrase in normalized_phrases for word in phrase}
            normalized_phrases |= {(entry.word,) for entry in overrides if entry.word not in phrase_words}
        if options.only and not normalized_phrases:
            raise HybridError("the phrase list is empty, so all speech would be rejected. Add a phrase.")
        recognizer = copy.copy(self)
        if normalized_phrases:
            recognizer.pipeline = self._make_biased_pipeline(
                sorted(normalized_phrases), overrides, options, max_phones
            )
        else:
            recognizer.pipeline = self._unbiased_pipeline
        return recognizer

    def _make_biased_pipeline(
        self,
        phrases: list[Phrase],
        overrides: list[Pronunciation],
        options: BiasingOptions,
        max_phones: float,
    ) -> DecodingPipeline:
        """Return a copy of the unbiased pipeline with a biasing subgraph for `phrases` in its graph."""
        words = [word for phrase in phrases for word in phrase]
        phrase_lang = self._pronunciation_lookup.make_lang(words, overrides)
        missing_words = sorted(set(words) - phrase_lang.word_to_id.keys())
        if missing_words:
            quoted_words = ", ".join(f"'{word}'" for word in missing_words[:10])
            raise HybridError(
                f"cannot pronounce {quoted_words}. Write each word in letters, or specify its phones."
            )
        phones_per_word = np.bincount(phrase_lang.pronunciation_word_ids, phrase_lang.pronunciations.lengths)
        phone_count = int(phones_per_word[phrase_lang.words_to_ids(words)].sum())
        if phone_count > max_phones:
            raise HybridError(
                f"the phrases have {phone_count} phones in all, but the maximum is {max_phones}. "
                "Specify fewer or shorter phrases."
            )
        costs = compute_phrase_costs(phrases, self.graph.lm, options.boost)
        lg = compose_with_lexicon(phrase_lang, make_phrase_grammar(phrases, costs, phrase_lang))
        pipeline = self._unbiased_pipeline
        lg.arcs["output"][lg.arcs["output"] > 0] += len(pipeline.lang.words)
        graph = insert_biasing_subgraph(pipeline.graph, self._entry_arcs, lg, pipeline.model.transition_model)
        allowed_lang_ids = get_single_word_phrase_ids(phrases, overrides, pipeline.lang)
        vocabulary = BiasingVocabulary(pipeline.lang, phrase_lang.words, options.only, allowed_lang_ids)
        return replace(pipeline, graph=graph, vocabulary=vocabulary)

    def _normalize_text(self, text: str) -> Phrase:
        return self._pronunciation_lookup.text_normalizer(split_words(text))

    def _parse_pronunciations(self, pronunciations: Pronunciations) -> list[Pronunciation]:
        """Convert `pronunciations` to lexicon entries with normalized words and no duplicate variants."""
        entries = []
        for text, variants in pronunciations.items():
            words = self._normalize_text(text)
            if len(words) != 1:
                raise HybridError(
                    f"the pronunciations key '{text}' normalizes to the words {list(words)}. "
                    "Specify one word for each pronunciation."
                )
            if isinstance(variants, str):
                variants = [variants]
            elif len(variants) > 1 and " " not in "".join(variants):
                raise HybridError(
                    f"the pronunciation of '{text}' is {list(variants)}. "
                    "Specify its phones as one string, separated by spaces."
                )
            for phones in dict.fromkeys(variants):
                entries.append(Pronunciation(words[0], tuple(split_words(phones))))
        return entries


def _compute_softmax(scores: np.ndarray) -> np.ndarray:
    """Normalize `scores`, of shape (time, pdf_count), to probabilities within each frame."""
    likelihoods = np.exp(scores - scores.max(axis=1, keepdims=True))
    return likelihoods / likelihoods.sum(axis=1, keepdims=True)
