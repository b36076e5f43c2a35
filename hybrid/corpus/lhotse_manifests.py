"""Reading and writing lhotse manifests. Importing this module imports torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import lhotse
from lhotse.cut import MixedCut, PaddingCut
from lhotse.supervision import AlignmentItem as LhotseAlignmentItem

from hybrid.core.errors import FileError
from hybrid.core.text_io import iterate_byte_blocks
from hybrid.corpus.audio import get_sample_range, open_recording
from hybrid.corpus.audio_source import format_merge_command
from hybrid.corpus.datadir import split_transcript
from hybrid.corpus.utterance import AlignmentItem, Recording, Utterance, normalize_id

_SHARD_INDEX_PATTERN = re.compile(r"\.\d+(?=\.)|[-_]\d{4,}(?=\.)")  # as in cuts.000012.jsonl.gz
_OVERLAP_TOLERANCE_S = 1e-3


def read_manifests(paths: Sequence[Path]) -> list[Utterance]:
    """Return one utterance for each supervision or, if there are none, for each cut or recording.

    `paths` name a CutSet, which may be in numbered shards, or a RecordingSet and a SupervisionSet.
    The utterances are sorted by id.
    """
    recordings: dict[str, lhotse.Recording] = {}
    supervisions: list[tuple[Path, lhotse.SupervisionSegment]] = []
    whole_items: list[tuple[Path, lhotse.SupervisionSegment]] = []
    for path in paths:
        for item in _load_manifest_items(path):
            if isinstance(item, lhotse.Recording):
                recordings[item.id] = item
                segment = lhotse.SupervisionSegment(item.id, item.id, 0, item.duration, item.channel_ids)
                whole_items.append((path, segment))
            elif isinstance(item, lhotse.SupervisionSegment):
                supervisions.append((path, item))
            else:
                for cut in _iterate_data_cuts(path, item):
                    recordings[cut.recording.id] = cut.recording
                    supervisions += [(path, segment.with_offset(cut.start)) for segment in cut.supervisions]
                    segment = lhotse.SupervisionSegment(
                        cut.id, cut.recording.id, cut.start, cut.duration, cut.channel
                    )
                    whole_items.append((path, segment))
    supervisions = supervisions or whole_items
    if not supervisions:
        raise FileError(paths[0], None, "the manifest is empty. List at least one cut or supervision.")
    set_names = sorted({_SHARD_INDEX_PATTERN.sub("", path.name) for path, _ in supervisions})
    if len(set_names) > 1:
        message = f"it contains several datasets ({', '.join(set_names)}). Name one of those files."
        raise FileError(paths[0].parent, None, message)

    utterances: dict[str, Utterance] = {}
    for path, supervision in supervisions:
        if supervision.recording_id not in recordings:
            message = f"no manifest has the recording '{supervision.recording_id}'."
            raise FileError(path, None, f"{message} Put its manifest in this directory.")
        utterance = _convert_supervision(path, supervision, recordings[supervision.recording_id])
        if utterances.setdefault(utterance.id, utterance) != utterance:
            message = f"two supervisions have the id '{supervision.id}'. Give each a unique id."
            raise FileError(path, None, message)
    return [utterances[utterance_id] for utterance_id in sorted(utterances)]


def _load_manifest_items(path: Path) -> list:
    """Return the recordings, supervisions or cuts of the manifest `path`."""
    for _block in iterate_byte_blocks(path):  # lhotse would decompress a bomb into memory
        pass
    try:
        return list(lhotse.load_manifest(path) or [])
    except (ValueError, AssertionError, TypeError, KeyError, EOFError) as error:
        raise FileError(path, None, f"lhotse cannot read this manifest ({error}). Write it again.") from None


def _convert_supervision(
    path: Path, supervision: lhotse.SupervisionSegment, recording: lhotse.Recording
) -> Utterance:
    """Convert `supervision` of `recording` to an utterance. `path` names its manifest in errors."""
    return Utterance(
        id=normalize_id(supervision.id),
        recording=_convert_recording(path, supervision, recording),
        speaker=normalize_id(supervision.speaker or supervision.id),
        words=None if supervision.text is None else split_transcript(supervision.text),
        start_s=max(supervision.start, 0.0),
        end_s=supervision.end,
    )


def _convert_recording(
    path: Path, supervision: lhotse.SupervisionSegment, recording: lhotse.Recording
) -> Recording:
    """Return the audio of `recording` that has the channels of `supervision`, from one or several sources.

    It is downmixed if `supervision` covers all its channels. Otherwise the first channel is selected.
    """
    channels = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    sources = [source for source in recording.sources if set(channels) & set(source.channels)]
    for transform in recording.transforms or ():
        name = transform["name"] if isinstance(transform, dict) else type(transform).__name__
        if name != "Resample":  # audio is resampled to the model's rate in any case
            message = f"the audio of '{supervision.id}' has the transform {name}."
            raise FileError(path, None, f"{message} Save its audio with lhotse first.")
    source_types = {source.type for source in sources}
    if source_types != {"file"} and (source_types != {"command"} or len(sources) > 1):
        message = (
            f"the channels {channels} of '{supervision.id}' are not in files or in one command's output."
        )
        raise FileError(path, None, f"{message} Save its audio with lhotse first.")
    source_channels = [channel for source in sources for channel in source.channels]
    first_channel = next(channel for channel in channels if channel in source_channels)
    channel_index = None if set(channels) >= set(source_channels) else source_channels.index(first_channel)
    covers_all_channels = set(channels) >= set(recording.channel_ids)
    channel_names = "-".join(map(str, channels if channel_index is None else [first_channel]))
    recording_id = normalize_id(recording.id if covers_all_channels else f"{recording.id}-{channel_names}")
    if source_types == {"command"}:
        return Recording(recording_id, f"{sources[0].source} |", channel_index)
    files = [
        Recording.from_file(recording_id, _find_source_file(path, source.source, recording.id), channel_index)
        for source in sources
    ]
    if len(files) == 1:
        return files[0]
    return Recording(recording_id, format_merge_command([file.source for file in files]), channel_index)


def _find_source_file(path: Path, name: str, recording_id: str) -> Path:
    """Find the file `name` relative to the working directory, as lhotse does, or to the manifest `path`."""
    for audio_path in (Path(name), path.parent / name):
        if audio_path.is_file():
            return audio_path
    raise FileError(path, None, f"there is no file {name}. Fix recording '{recording_id}'.")


def _iterate_data_cuts(path: Path, cut: Any) -> Iterator[lhotse.MonoCut | lhotse.MultiCut]:
    """Yield `cut` or, if it is padded or concatenated, the cuts of its tracks. Overlapping tracks fail."""
    if isinstance(cut, lhotse.MonoCut | lhotse.MultiCut) and cut.has_recording:
        yield cut
        return
    if not isinstance(cut, MixedCut):
        raise FileError(path, None, "an entry has no recording. Give cuts with their recordings.")
    previous_end_s = 0.0
    for track in sorted(cut.tracks, key=lambda track: track.offset):
        if isinstance(track.cut, PaddingCut):
            continue
        if track.offset < previous_end_s - _OVERLAP_TOLERANCE_S:
            raise FileError(path, None, f"'{cut.id}' mixes overlapping audio. Save it with lhotse first.")
        previous_end_s = track.offset + track.cut.duration
        yield from _iterate_data_cuts(path, track.cut)


def write_manifests(
    directory: Path, aligned_utterances: Iterator[tuple[Utterance, Mapping[str, Sequence[AlignmentItem]]]]
) -> None:
    """Write `recordings.jsonl.gz` and `supervisions.jsonl.gz`, with alignments, into `directory`.

    `aligned_utterances` yields each utterance with its alignment items, keyed by tier name. All times are
    relative to the start of the recording.
    """
    written_recording_ids: set[str] = set()
    with (
        lhotse.RecordingSet.open_writer(directory / "recordings.jsonl.gz") as recording_writer,
        lhotse.SupervisionSet.open_writer(directory / "supervisions.jsonl.gz") as supervision_writer,
    ):
        for utterance, tiers in aligned_utterances:
            recording = utterance.recording
            with open_recording(recording) as audio_file:
                sample_range = get_sample_range(utterance, audio_file)
                rate_hz = audio_file.samplerate
                sample_count = audio_file.frames
                all_channels = list(range(audio_file.channels))
            if recording.id not in written_recording_ids:
                written_recording_ids.add(recording.id)
                source_type = "command" if recording.is_command else "file"
                source = lhotse.AudioSource(source_type, all_channels, recording.source.removesuffix("|"))
                recording_writer.write(
                    lhotse.Recording(recording.id, [source], rate_hz, sample_count, sample_count / rate_hz)
                )
            downmixed_channels = all_channels if len(all_channels) > 1 else 0
            supervision = lhotse.SupervisionSegment(
                utterance.id,
                recording.id,
                start=sample_range.start / rate_hz,
                duration=len(sample_range) / rate_hz,
                channel=downmixed_channels if recording.channel is None else recording.channel,
                text=" ".join(utterance.words or ()),
                speaker=utterance.speaker,
                alignment={
                    tier: [LhotseAlignmentItem(*item) for item in items] for tier, items in tiers.items()
                },
            )
            supervision_writer.write(supervision)
