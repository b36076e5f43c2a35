"""`hybrid transcribe`: transcription of audio files and data sets to text, JSON, CTM or subtitles."""

import functools
import itertools
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from hybrid.cli.commands.transcript_directory import TranscriptDirectory
from hybrid.core.errors import HybridError
from hybrid.core.hashing import hash_values
from hybrid.core.options import define_option
from hybrid.core.text_io import read_lines
from hybrid.corpus.audio import AudioError, make_file_utterance, stat_audio_files
from hybrid.corpus.ctm import format_ctm_line
from hybrid.corpus.dataset_identity import describe_utterances
from hybrid.corpus.loader import is_dataset, load_dataset
from hybrid.corpus.segmentation import AudioSegment, read_audio_segments
from hybrid.corpus.utterance import AlignmentItem, Utterance
from hybrid.decoding.contextual_biasing import BiasingOptions
from hybrid.decoding.lattice_scoring import ScaleOptions
from hybrid.decoding.transcript import Transcript
from hybrid.execution.device_options import DeviceOptions
from hybrid.execution.step_manifest import hash_contents
from hybrid.lang.lexicon import read_lexicon
from hybrid.model.model_directory import list_component_directories
from hybrid.recognizer.audio_input import map_audio_segments
from hybrid.recognizer.recognizer import Pronunciations, Recognizer
from hybrid.recognizer.subtitles import format_srt, format_vtt
from hybrid.search.beam_search import SearchOptions

LexiconFlag = Annotated[Path | None, "'word phone ...' lines that override the model's lexicon and G2P"]
TranscribedUtterance = tuple[Utterance, Transcript]

_SUBTITLE_FORMATTERS = {"srt": format_srt, "vtt": format_vtt}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TranscriptOutputOptions:
    """Output options of `hybrid transcribe`."""

    format: Literal["text", "json", "ctm", "srt", "vtt"] = define_option(
        "text", "output format; json is one object per line"
    )
    nbest: int = define_option(0, "n-best alternatives per segment, in JSON", minimum=0, less_than=1001)


def transcribe_audio(
    model_directory: Annotated[Path, "a model directory"],
    *audio: Annotated[Path, "audio files, directories of audio files, or data sets"],
    out: Annotated[
        Path | None, "write one file per recording to this directory instead of printing; a rerun resumes"
    ] = None,
    phrases: Annotated[Path | None, "words or phrases for contextual biasing, one per line"] = None,
    lexicon: LexiconFlag = None,
    weights_from: Annotated[Path | None, "a decode of this model, whose tuned weights are used"] = None,
    scale_options: ScaleOptions = ScaleOptions(),
    output_options: TranscriptOutputOptions = TranscriptOutputOptions(),
    biasing_options: BiasingOptions = BiasingOptions(),
    search_options: SearchOptions = SearchOptions(),
    device: DeviceOptions = DeviceOptions(),
) -> None:
    """Transcribe `audio` to standard output, or to files in the directory `out`.

    Unreadable audio raises `HybridError` only after the other utterances have been transcribed.
    """
    utterances = _load_utterances(audio)
    output_format = output_options.format
    if output_options.nbest and output_format != "json":
        raise HybridError(f"--nbest needs --format json, but the format is {output_format}.")
    if out or output_format not in ("text", "json"):
        utterances.sort(key=lambda utterance: (utterance.recording.id, utterance.start_s))
    utterance_counts = Counter(utterance.recording.id for utterance in utterances)
    if not out and output_format in _SUBTITLE_FORMATTERS and len(utterance_counts) > 1:
        raise HybridError(
            f"--format {output_format} needs one file for each of the {len(utterance_counts)} recordings. "
            "Specify an output directory with --out."
        )
    recognizer = Recognizer(
        model_directory,
        weights_from=weights_from,
        **asdict(scale_options),
        **asdict(device),
        **asdict(search_options),
    )
    if phrases or lexicon or biasing_options != BiasingOptions():
        phrase_list = [line for _, line in read_lines(phrases)] if phrases else []
        pronunciations = read_pronunciations(lexicon)
        recognizer = recognizer.with_phrases(phrase_list, pronunciations, **asdict(biasing_options))
    directory = None
    if out:
        input_paths = list_component_directories(model_directory) + [
            path for path in (phrases, lexicon) if path
        ]
        options = (output_options, biasing_options, search_options, recognizer.pipeline.scoring_parameters)
        suffix = "txt" if output_format == "text" else output_format
        directory = TranscriptDirectory(out, _hash_recording_inputs(utterances, input_paths, options), suffix)
        utterances = [
            utterance for utterance in utterances if utterance.recording.id in directory.pending_ids
        ]
        if finished_count := len(utterance_counts) - len(directory.pending_ids):
            print(f"transcribe: {out} already has {finished_count} of the recordings", file=sys.stderr)
    error_messages: list[str] = []
    results = _transcribe_utterances(recognizer, utterances, output_options.nbest, error_messages)
    for recording_id, recording_results in itertools.groupby(results, _get_recording_id):
        if directory:
            transcripts = list(recording_results)
            text = "".join(_format_transcripts(transcripts, output_format))
            directory.write_transcript(recording_id, text, len(transcripts) == utterance_counts[recording_id])
        else:
            for text in _format_transcripts(recording_results, output_format):
                print(text, end="", flush=True)
    if error_messages:
        raise HybridError(
            f"could not transcribe {len(error_messages)} of {len(utterances)} utterances; "
            f"the first is {error_messages[0]}"
        )


def _get_recording_id(result: TranscribedUtterance) -> str:
    utterance, _ = result
    return utterance.recording.id


def _load_utterances(paths: Sequence[Path]) -> list[Utterance]:
    """Return the utterances of the audio files and data sets in `paths`, whose ids must be unique."""
    utterances: list[Utterance] = []
    for path in paths:
        if is_dataset(path):
            utterances += load_dataset(path, with_text=False)
        else:
            utterances.append(make_file_utterance(path))
    _require_unique_ids(utterance.id for utterance in utterances)
    recordings = {(utterance.recording.id, utterance.recording.source) for utterance in utterances}
    _require_unique_ids(recording_id for recording_id, _ in recordings)
    return utterances


def _require_unique_ids(ids: Iterable[str]) -> None:
    for input_id, input_count in Counter(ids).most_common(1):
        if input_count > 1:
            raise HybridError(
                f"{input_count} inputs have the id '{input_id}'. "
                "Rename them, or specify their common parent directory."
            )


def _hash_recording_inputs(
    utterances: Sequence[Utterance], input_paths: Sequence[Path], options: object
) -> dict[str, str]:
    """Return a hash for each recording id of `utterances`, which are sorted by it.

    It covers the recording's segments and file metadata, the contents of `input_paths`, and `options`.
    """
    shared_hash = hash_values([hash_contents(path) for path in input_paths], options)
    hashes = {}
    for recording_id, group in itertools.groupby(utterances, lambda utterance: utterance.recording.id):
        segments = list(group)
        hashes[recording_id] = hash_values(
            shared_hash, describe_utterances(segments), stat_audio_files(segments)
        )
    return hashes


def read_pronunciations(lexicon_file: Path | None) -> Pronunciations:
    """Return the pronunciation variants of each word in `lexicon_file`, or none if it is None."""
    if lexicon_file is None:
        return {}
    variants: dict[str, list[str]] = {}
    for entry in read_lexicon(lexicon_file):
        variants.setdefault(entry.word, []).append(" ".join(entry.phones))
    return variants


def _transcribe_utterances(
    recognizer: Recognizer, utterances: Sequence[Utterance], nbest: int, error_messages: list[str]
) -> Iterator[TranscribedUtterance]:
    """Yield the readable `utterances` with transcripts, and append to `error_messages` for the rest."""
    unreadable_ids = set()

    def read_segments(utterance: Utterance) -> Iterator[AudioSegment]:
        try:
            yield from read_audio_segments(utterance, recognizer.rate_hz)
        except AudioError as error:
            unreadable_ids.add(utterance.id)
            error_messages.append(f"{utterance.id}: {error}")
            if len(error_messages) > 1:  # the caller raises the first
                log.warning("%s", error_messages[-1])

    recognize_segment = functools.partial(recognizer.pipeline.recognize_segment, nbest=nbest)
    results = map_audio_segments(recognize_segment, map(read_segments, utterances))
    for utterance, segments in zip(utterances, results, strict=True):
        if utterance.id not in unreadable_ids:
            yield utterance, Transcript(tuple(segments))


def _format_transcripts(results: Iterable[TranscribedUtterance], output_format: str) -> Iterator[str]:
    """Yield the `results` of one recording as newline-terminated text in `output_format`."""
    if output_format in _SUBTITLE_FORMATTERS:
        words = (word for _, transcript in results for word in transcript.words)
        yield _SUBTITLE_FORMATTERS[output_format](words)
        return
    for utterance, transcript in results:
        if output_format == "text":
            yield " ".join([utterance.id, *(word.word for word in transcript.words)]) + "\n"
        elif output_format == "json":
            segments = [{"text": segment.text, **asdict(segment)} for segment in transcript.segments]
            record = {"id": utterance.id, "text": transcript.text, "segments": segments}
            yield json.dumps(record, ensure_ascii=False) + "\n"
        else:
            for word in transcript.words:
                item = AlignmentItem(word.word, word.start_s, word.end_s - word.start_s)
                yield f"{format_ctm_line(utterance, item)} {word.confidence:.3f}\n"
