"""Formatting time-aligned words and phones as lines of NIST's CTM format."""

from hybrid.corpus.utterance import AlignmentItem, Utterance


def make_alignment_item(
    utterance: Utterance, symbol: str, start_frame: int, stop_frame: int, frame_shift_s: float
) -> AlignmentItem:
    """Return `symbol` with the frames [start_frame, stop_frame) of `utterance` as times in its recording."""
    start_s = utterance.start_s + start_frame * frame_shift_s
    duration_s = (stop_frame - start_frame) * frame_shift_s
    return AlignmentItem(symbol, round(float(start_s), 4), round(float(duration_s), 4))


def format_ctm_line(utterance: Utterance, item: AlignmentItem) -> str:
    """Return `item` of `utterance` as `recording channel start duration symbol`."""
    recording = utterance.recording
    file_name, channel_name = recording.ctm_location or (recording.id, str((recording.channel or 0) + 1))
    return f"{file_name} {channel_name} {item.start_s:.3f} {item.duration_s:.3f} {item.symbol}"
