"""Reading a directory of audio files, each with its transcript in a file of the same stem."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hybrid.core.errors import FileError
from hybrid.corpus.datadir import ErrorHandler, split_transcript
from hybrid.corpus.transcript_file import (
    TRANSCRIPT_SUFFIXES,
    is_textgrid,
    read_textgrid,
    read_transcript_file,
)
from hybrid.corpus.utterance import Recording, Utterance, normalize_id

# Files with these suffixes are reported if they are unreadable. For one stem, earlier ones are preferred.
AUDIO_SUFFIXES = tuple(
    f".{suffix}"
    for suffixes in (
        "wav flac sph aif aiff au mp3 ogg opus aifc ape caf nist rf64 shn w64 wv",
        "aac ac3 amr g722 gsm m4a m4b mka mp2 oga spx weba wma",
        "3gp avi flv m4v mkv mov mp4 mpeg mpg webm wmv pcm raw",
    )
    for suffix in suffixes.split()
)
# Files with these suffixes are not opened. All other files are probed for an audio stream.
_NON_AUDIO_SUFFIXES = set(TRANSCRIPT_SUFFIXES) | {
    f".{suffix}"
    for suffixes in (
        "csv ctm eaf html json jsonl log md pdf phn py sh stm toml tsv wrd xml yaml yml",
        "ark docx gif gz jpeg jpg npy npz png pt safetensors scp tar xlsx zip",
    )
    for suffix in suffixes.split()
}
_NON_TRANSCRIPT_STEMS = ("readme", "license", "licence", "lexicon")
_MAX_UNSEGMENTED_TEXTGRID_S = 60
_MIN_MEAN_PHRASE_DURATION_S = 0.8  # a tier with shorter intervals has one for each word

log = logging.getLogger(__name__)


def is_audio_file(path: Path) -> bool:
    """Return whether `path` has an audio or video suffix, or else has contents that decode as audio."""
    suffix = path.suffix.lower()
    if suffix in AUDIO_SUFFIXES:
        return True
    if suffix in _NON_AUDIO_SUFFIXES or not path.is_file() or not os.access(path, os.R_OK):
        return False
    from hybrid.corpus.ffmpeg_backend import has_audio_stream  # PyAV is slow to import

    with path.open("rb") as file:
        return has_audio_stream(file)


def find_audio_files(directory: Path) -> list[Path]:
    """Return the audio and video files under `directory`, sorted. Hidden names are skipped."""
    return sorted(path for path in _walk_files(directory) if is_audio_file(path))


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the non-hidden files under `directory`. Symbolic links are followed, except into a cycle."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if not path.is_dir():
            yield path
        elif not path.is_symlink() or not any(path.samefile(parent) for parent in path.parents):
            yield from _walk_files(path)


def read_audio_directory(directory: Path, on_error: ErrorHandler, with_text: bool) -> list[Utterance]:
    """Return the utterances of the audio files under `directory`, sorted by id.

    Each top-level subdirectory is a speaker. Ids are file stems, or relative paths if any stems collide.

    Args:
        directory: The root of the search. Symbolic links are followed, and hidden names are skipped.
        on_error: Called with a FileError for each unmatched or unreadable file, which is then skipped.
        with_text: Whether to read transcripts. If any audio file has one, all must.
    """
    audio_paths_by_stem: dict[Path, list[Path]] = defaultdict(list)
    for path in sorted(find_audio_files(directory), key=_get_format_rank):
        audio_paths_by_stem[path.relative_to(directory).with_suffix("")].append(path)
    transcript_paths = _match_transcripts(directory, set(audio_paths_by_stem), on_error) if with_text else {}
    has_duplicate_stems = len({stem.name for stem in audio_paths_by_stem}) < len(audio_paths_by_stem)
    utterances: dict[str, Utterance] = {}
    for stem, audio_paths in sorted(audio_paths_by_stem.items()):
        if transcript_paths and len(audio_paths) > 1:
            skipped_names = ", ".join(path.name for path in audio_paths[1:])
            log.warning(
                "%s is used, and not %s, which has the same transcript.", audio_paths[0], skipped_names
            )
            del audio_paths[1:]
        for audio_path in audio_paths:
            name = "-".join(stem.parts) if has_duplicate_stems else stem.name
            utterance_id = normalize_id(name if audio_path == audio_paths[0] else name + audio_path.suffix)
            speaker = normalize_id(stem.parts[0]) if len(stem.parts) > 1 else utterance_id
            utterance = Utterance(utterance_id, Recording.from_file(utterance_id, audio_path), speaker)
            try:
                if transcript_paths and stem not in transcript_paths:
                    message = f"it has no transcript. Write one as {stem.name}.txt in the same directory."
                    raise FileError(audio_path, None, message)
                for segment in _attach_transcript(utterance, transcript_paths.get(stem)):
                    if utterances.setdefault(segment.id, segment) != segment:
                        message = f"two audio files would have the id '{segment.id}'. Rename one."
                        raise FileError(audio_path, None, message)
            except FileError as error:
                on_error(error)
    return [utterances[utterance_id] for utterance_id in sorted(utterances)]


def _get_format_rank(path: Path) -> int:
    suffix = path.suffix.lower()
    return AUDIO_SUFFIXES.index(suffix) if suffix in AUDIO_SUFFIXES else len(AUDIO_SUFFIXES)


def _match_transcripts(directory: Path, audio_stems: set[Path], on_error: ErrorHandler) -> dict[Path, Path]:
    """Return the transcript file under `directory` of each of `audio_stems` that has one.

    Ambiguous transcripts are passed to `on_error`. So are those without audio, if any transcript matches.
    """
    candidates_by_stem: dict[Path, list[Path]] = defaultdict(list)
    unmatched_paths = []
    for path in _walk_files(directory):
        if path.suffix.lower() not in TRANSCRIPT_SUFFIXES:
            continue
        stem = path.relative_to(directory).with_suffix("")
        if stem in audio_stems:
            candidates_by_stem[stem].append(path)
        elif stem.with_suffix("") in audio_stems:  # as in talk.en.srt or a.wav.txt
            candidates_by_stem[stem.with_suffix("")].append(path)
        elif stem.name.lower() not in _NON_TRANSCRIPT_STEMS:
            unmatched_paths.append(path)
    transcript_paths = {}
    for stem, candidates in candidates_by_stem.items():
        paths = [path for path in candidates if path.stem == stem.name] or candidates
        if len({path.stem for path in paths}) > 1:
            message = f"{paths[1].name} is also a transcript of {stem.name}. Remove one."
            on_error(FileError(paths[0], None, message))
        else:
            transcript_paths[stem] = min(
                paths, key=lambda path: TRANSCRIPT_SUFFIXES.index(path.suffix.lower())
            )
    if transcript_paths:
        for path in sorted(unmatched_paths):
            on_error(FileError(path, None, "it has no audio file of the same name. Add one, or remove it."))
    return transcript_paths


def _attach_transcript(utterance: Utterance, transcript_path: Path | None) -> list[Utterance]:
    """Return `utterance` with the words of `transcript_path`, or one utterance per TextGrid interval.

    A TextGrid is split if its mean interval exceeds `_MIN_MEAN_PHRASE_DURATION_S`, and it has speaker tiers
    or its last interval ends after `_MAX_UNSEGMENTED_TEXTGRID_S`.
    """
    if transcript_path is None:
        return [utterance]
    intervals = read_textgrid(transcript_path) if is_textgrid(transcript_path) else []
    labeled_s = sum(interval.end_s - interval.start_s for interval in intervals)
    has_phrases = labeled_s > _MIN_MEAN_PHRASE_DURATION_S * len(intervals)
    if has_phrases and (intervals[0].speaker or intervals[-1].end_s > _MAX_UNSEGMENTED_TEXTGRID_S):
        segments = []
        for interval in intervals:
            speaker = normalize_id(interval.speaker) or utterance.speaker
            prefix = f"{speaker}-" if interval.speaker else ""
            segment_id = f"{prefix}{utterance.id}-{round(1000 * interval.start_s):08d}"
            words = split_transcript(interval.text)
            segments.append(
                Utterance(segment_id, utterance.recording, speaker, words, interval.start_s, interval.end_s)
            )
        return segments
    return [replace(utterance, words=split_transcript(read_transcript_file(transcript_path)))]
